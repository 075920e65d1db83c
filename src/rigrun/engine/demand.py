"""How many GPUs a job needs, and why. Workflows rarely say it outright."""

import re
from collections.abc import Iterator, Sequence

from rigrun.gpus import masks
from rigrun.model.errors import InputError
from rigrun.model.plan import Constant, Entries, Job, Node, Script, Template
from rigrun.model.scope import Scope
from rigrun.model.settings import Settings
from rigrun.workflow.dialect import Dialect

GPU_LABEL = r"gpu(?:-(\d{1,6}))?"
HOSTED_LABEL = r"ubuntu-(?:latest|slim|\d\d\.\d\d)(?:-arm)?"
_GPUS_FLAG = (
    r"""(?<![\w-])--gpus(?:=|(?:\s|\\\n)+)[\\"']*(all|\d+|count=(?:all|\d+)|device=[^\s"'\\]+|\$)"""
)
_MASK_IN_SCRIPT = r"""\b(?:CUDA|HIP|ROCR)_VISIBLE_DEVICES=["']?(\d+(?:,\d+)*)\b"""


def gpus_needed(
    job: Job, labels: Sequence[str], scope: Scope, dialect: Dialect, settings: Settings
) -> tuple[int, str]:
    """The count, and where it comes from. The first source that says anything decides."""
    if job.id in settings.jobs and (count := settings.jobs[job.id].gpus) is not None:
        return count, f"setting jobs.{job.id}.gpus"
    lower = [label.lower() for label in labels]
    by_setting = [
        (runner.gpus, f"setting runners.{label}.gpus")
        for label, runner in settings.runners.items()
        if label.lower() in lower and runner.gpus is not None
    ]
    by_label = [
        (int(match[1] or 1), f"label {label}")
        for label in lower
        if (match := re.fullmatch(GPU_LABEL, label))
    ]
    if found := by_setting or by_label:
        return max(found)
    reader = _JobText(job, scope, dialect)
    found = [
        (_count_in_flag(value, settings.run.all_gpus), f"--gpus {value} in {where}")
        for where, text in (*reader.container_options(), *reader.scripts("--gpus"))
        for value in re.findall(_GPUS_FLAG, text)
    ]
    # On GitHub's own runners there is no GPU, so a mask there means nothing.
    hosted = "self-hosted" not in lower and any(re.fullmatch(HOSTED_LABEL, x) for x in lower)
    if not found and not hosted:
        found = [(_count_in_mask(mask), why) for mask, why in reader.masks()]
    count, why = max(found, key=lambda each: each[0], default=(0, ""))
    return count, why if count else "nothing in it asks for a GPU"


def _count_in_flag(value: str, all_gpus: int) -> int:
    if value.startswith("device="):
        return max(_count_in_mask(value.removeprefix("device=")), 1)
    number = value.removeprefix("count=")
    return int(number[:6]) if number.isdigit() else all_gpus


def _count_in_mask(mask: str) -> int:
    """An index is a position in the lease, so the lease has to reach the highest one."""
    entries = masks.entries(mask)
    if entries and all(entry.upper().startswith(("GPU-", "MIG-")) for entry in entries):
        return len(entries)
    return max((int(entry[:6]) + 1 for entry in entries if entry.isdecimal()), default=0)


class _JobText:
    """A job's text, as far as it can be evaluated before the job has started."""

    def __init__(self, job: Job, scope: Scope, dialect: Dialect) -> None:
        self._job = job
        self._scope = scope
        self._dialect = dialect

    def container_options(self) -> Iterator[tuple[str, str]]:
        if options := self._values(self._job.container, ("options",)):
            yield "its container's options", options["options"]

    def scripts(self, mentioning: str) -> Iterator[tuple[str, str]]:
        for number, step in enumerate(self._job.steps, 1):
            if isinstance(step.work, Script) and mentioning in _written(step.work.text):
                yield f"step {number}", re.sub(r"(?m)(^|\s)#.*", "", self._text(step.work.text))

    def masks(self) -> Iterator[tuple[str, str]]:
        shared: dict[str, str] = {}
        for layer in self._job.env:
            shared |= self._values(layer, masks.NAMES)
        shared |= {name: mask for name, mask in self._scope.run.env.items() if name in masks.NAMES}
        for step in self._job.steps:
            for name, mask in (shared | self._values(step.env, masks.NAMES)).items():
                yield mask, f"{name}={mask} in env"
        for where, text in self.scripts("_VISIBLE_DEVICES"):
            for match in re.finditer(_MASK_IN_SCRIPT, text):
                yield match[1], f"{match[0].replace(chr(34), '').replace(chr(39), '')} in {where}"

    def _values(self, node: Node | None, names: Sequence[str]) -> dict[str, str]:
        # One entry at a time, since the others may need what only a running job has.
        if isinstance(node, Entries):
            pairs = [(_written(key), value) for key, value in node.entries]
            return {name: self._text(value) for name, value in pairs if name in names}
        try:
            data = self._dialect.data(node, self._scope) if node else None
        except InputError:
            return {}
        return {n: str(data[n]) for n in names if n in data} if isinstance(data, dict) else {}

    def _text(self, node: Node) -> str:
        try:
            return self._dialect.text(node, self._scope)
        except InputError:
            return _written(node)


def _written(node: Node) -> str:
    if isinstance(node, Template):
        return node.text
    return str(node.value) if isinstance(node, Constant) else ""
