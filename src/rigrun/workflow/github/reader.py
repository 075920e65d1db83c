"""Reads a GitHub workflow into a plan."""

import re
from collections.abc import Iterator

from rigrun.model.errors import InputError, Place, Problem
from rigrun.model.plan import (
    ActionCall,
    Condition,
    Constant,
    Data,
    Entries,
    Input,
    Job,
    Node,
    Plan,
    Script,
    Step,
    Template,
    Trigger,
    WorkflowCall,
)
from rigrun.workflow.document import Document
from rigrun.workflow.github import matrix, schema
from rigrun.workflow.github.checking import check
from rigrun.workflow.github.shells import parse_shell
from rigrun.workflow.needs import resolve_needs
from rigrun.workflow.nodes import fields, listed, literal, pairs, to_data

_UNSUPPORTED_IN_JOBS = ("snapshot",)
_UNSUPPORTED_IN_STEPS = ("background", "wait", "wait-all", "cancel", "parallel")
_ASKING_FOR_NOTHING: tuple[tuple[str, Data], ...] = (("background", False),)


def read_workflow(root: Node, document: Document) -> Plan:
    plan = _Reader(check(root, schema.WORKFLOW, document), document).plan()
    document.raise_problems()
    return plan


class _Reader:
    """Checks what the schema cannot. Any key may be missing, since it runs on bad files too."""

    def __init__(self, root: Node, document: Document) -> None:
        self._root = root
        self._document = document
        self._workflow = fields(root)
        self._defaults = self._run_defaults(self._workflow.get("defaults"))

    def plan(self) -> Plan:
        jobs = self._workflow.get("jobs")
        if isinstance(jobs, Entries) and not jobs.entries:
            self._document.report("The workflow has no jobs.", jobs.place, "Add one.")
        needs = resolve_needs({name: _needs(job) for name, _, job in pairs(jobs)}, self._document)
        return Plan(
            dialect="github",
            file=self._document.file,
            name=literal(self._workflow.get("name")) or self._document.file,
            triggers=_triggers(self._workflow.get("on")),
            jobs=tuple(self._job(name, at, job, needs[name]) for name, at, job in pairs(jobs)),
            title=_unless_blank(self._workflow.get("run-name")),
            concurrency=_unless_blank(self._workflow.get("concurrency")),
        )

    def _unsupported(self, node: Node, keys: tuple[str, ...]) -> Iterator[Problem]:
        for name, place, value in pairs(node):
            if name in keys and (name, to_data(value)) not in _ASKING_FOR_NOTHING:
                yield self._document.problem(f"`{name}` is not supported yet", place)

    def _job(self, name: str, place: Place, node: Node, needs: tuple[str, ...]) -> Job:
        job = fields(node)
        self._check_id(name, place)
        self._check_runner_group(fields(job.get("runs-on")).get("group"))
        if "matrix" in (strategy := fields(job.get("strategy"))):
            for problem in matrix.problems(strategy["matrix"]):
                self._document.report(problem.message, problem.place or place, problem.hint)
        unsupported = list(self._unsupported(node, _UNSUPPORTED_IN_JOBS))
        steps = tuple(self._steps(job.get("steps"), {}, unsupported))
        services = job.get("services")
        return Job(
            id=name,
            place=place,
            name=_unless_blank(job.get("name")),
            needs=needs,
            condition=_condition(job.get("if")),
            strategy=job.get("strategy"),
            runs_on=job.get("runs-on"),
            container=_unless_blank(job.get("container")),
            services=services if services and to_data(services) != {} else None,
            concurrency=_unless_blank(job.get("concurrency")),
            environment=_unless_blank(job.get("environment")),
            call=self._call(job) if "uses" in job else None,
            env=tuple(layer["env"] for layer in (self._workflow, job) if "env" in layer),
            defaults=self._defaults + self._run_defaults(job.get("defaults")),
            timeout_minutes=job.get("timeout-minutes"),
            cancel_timeout_minutes=job.get("cancel-timeout-minutes"),
            continue_on_error=job.get("continue-on-error"),
            outputs=job.get("outputs"),
            steps=steps,
            unsupported=tuple(unsupported),
        )

    def _call(self, job: dict[str, Node]) -> WorkflowCall:
        uses = self._action(job["uses"], job.get("with"))
        return WorkflowCall(uses.name, uses.version, uses.place, uses.inputs, job.get("secrets"))

    def _run_defaults(self, defaults: Node | None) -> tuple[Node, ...]:
        run = fields(defaults).get("run")
        self._check_shell(fields(run).get("shell"))
        return () if run is None else (run,)

    def _steps(
        self, steps: Node | None, ids: dict[str, Place], unsupported: list[Problem]
    ) -> Iterator[Step]:
        for node in listed(steps):
            step = fields(node)
            unsupported += self._unsupported(node, _UNSUPPORTED_IN_STEPS)
            if name := literal(step.get("id")):
                self._check_step_id(name, step["id"].place, ids)
            work: Script | ActionCall
            if "run" in step:
                self._check_shell(step.get("shell"))
                work = Script(step["run"], step.get("shell"), step.get("working-directory"))
            elif "uses" in step:
                work = self._action(step["uses"], step.get("with"))
            else:
                yield from self._steps(step.get("parallel"), ids, unsupported)
                continue
            yield Step(
                work=work,
                place=node.place,
                name=_unless_blank(step.get("name")) or _made_up_name(step, node.place),
                id=name,
                condition=_condition(step.get("if")),
                env=step.get("env"),
                timeout_minutes=step.get("timeout-minutes"),
                continue_on_error=step.get("continue-on-error"),
            )

    def _action(self, uses: Node, inputs: Node | None) -> ActionCall:
        text = literal(uses)
        if not text or re.fullmatch(r"(\.[/\\]|\$/.|docker://.).*", text):
            return ActionCall(text, "", uses.place, inputs)
        name, _, version = text.partition("@")
        parts = re.findall(r"[^/\\]+", name)
        if len(parts) < 2 or not version or "@" in version:
            hint = "Write OWNER/REPOSITORY[/PATH]@REF, ./PATH or docker://IMAGE."
            self._document.report(f"'{text}' is not a valid `uses`.", uses.place, hint)
        return ActionCall("/".join(parts), version, uses.place, inputs)

    def _check_id(self, name: str, place: Place) -> None:
        if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_-]{0,98}", name):
            hint = (
                "An id has fewer than 100 letters, digits, '_' and '-', "
                "and starts with a letter or a single '_'."
            )
            self._document.report(f"The id '{name}' is not valid.", place, hint)

    def _check_step_id(self, name: str, place: Place, ids: dict[str, Place]) -> None:
        self._check_id(name, place)
        if first := ids.get(name.lower()):
            hint = f"Rename this step, or the one on line {first.line}."
            self._document.report(f"The step id '{name}' is used twice in this job.", place, hint)
        ids.setdefault(name.lower(), place)

    def _check_shell(self, shell: Node | None) -> None:
        if shell and (text := literal(shell)):
            try:
                parse_shell(text)
            except InputError as error:
                (problem,) = error.problems
                self._document.report(problem.message, shell.place, problem.hint)

    def _check_runner_group(self, group: Node | None) -> None:
        name = literal(group)
        if group and name and not re.fullmatch(r"((org(anization)?|ent(erprise)?)/)?[^/]+", name):
            hint = "Write NAME, organization/NAME or enterprise/NAME."
            self._document.report(f"'{name}' is not a valid runner group.", group.place, hint)


def _written(node: Node | None) -> str:
    return node.text if isinstance(node, Template) else literal(node)


def _unless_blank(node: Node | None) -> Node | None:
    return None if isinstance(node, Constant) and not literal(node).strip() else node


def _condition(node: Node | None) -> Condition | None:
    return Condition(_written(node), node.place) if node and _written(node).strip() else None


def _needs(job: Node) -> list[tuple[str, Place]]:
    return [(literal(n), n.place) for n in listed(fields(job).get("needs")) if literal(n)]


def _made_up_name(step: dict[str, Node], place: Place) -> Constant:
    first_line = _written(step.get("run") or step.get("uses")).lstrip().partition("\n")[0]
    return Constant(f"Run {first_line}".rstrip(), place)


def _triggers(on: Node | None) -> tuple[Trigger, ...]:
    if not isinstance(on, Entries):
        return tuple(map(Trigger, dict.fromkeys(map(literal, listed(on)))))
    return tuple(_trigger(event, fields(settings)) for event, _, settings in pairs(on))


def _trigger(event: str, settings: dict[str, Node]) -> Trigger:
    outputs = ((name, fields(each)) for name, _, each in pairs(settings.get("outputs")))
    filters = (name for name in settings if name in schema.FILTERS)
    return Trigger(
        event,
        inputs=tuple(_input(*pair) for pair in pairs(settings.get("inputs"))),
        filters={name: tuple(map(literal, listed(settings[name]))) for name in filters},
        secrets=tuple(_input(*pair) for pair in pairs(settings.get("secrets"))),
        outputs={name: each["value"] for name, each in outputs if "value" in each},
    )


def _input(name: str, place: Place, node: Node) -> Input:
    settings = fields(node)
    return Input(
        name=name,
        place=place,
        type=literal(settings.get("type")) or "string",
        required="required" in settings and to_data(settings["required"]) in (True, "true"),
        default=settings.get("default"),
        options=tuple(map(literal, listed(settings.get("options")))),
    )
