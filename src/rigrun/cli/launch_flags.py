"""The flags of torchrun, OneFlow's launcher and Paddle's, and what they mean to rigrun."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import click
from msgspec import Struct

from rigrun.launching.request import STDERR, STDOUT, Logs, Nodes
from rigrun.model.errors import InputError

_COUNT = click.IntRange(min=0)
_PORT = click.IntRange(0, 65535)


class Flag(Struct, frozen=True):
    names: str  # The first is also the key of its value. Each works with "-" or "_" between words.
    # Whose it is, if it tells: "torch" stands for torchrun and OneFlow alike.
    owner: Literal["", "torch", "oneflow", "paddle"]
    help: str
    type: Any = str  # `bool` for one that takes no value.


FLAGS = (
    Flag("nproc-per-node nproc n", "", "Ranks on this node: a number, gpu, cpu or auto."),
    Flag("module m", "", "SCRIPT is a module, as for `python -m`.", bool),
    Flag("no-python", "", "SCRIPT is a program, and is run as it is.", bool),
    Flag("max-restarts", "torch", "Restart all ranks after a failure, this many times.", _COUNT),
    Flag("nnodes nnode", "", "How many nodes."),
    Flag("node-rank", "torch", "This node's number.", _COUNT),
    Flag("master-addr", "torch", "The address of node 0."),
    Flag("master-port", "torch", "Its port. On one node, a free one by default.", _PORT),
    Flag("standalone", "torch", "Keep to this node, on a free port.", bool),
    Flag("rdzv-backend", "torch", "static, or c10d given a node rank."),
    Flag("rdzv-endpoint", "torch", "HOST[:PORT] of node 0."),
    Flag("rdzv-id", "torch", "The launch's name."),
    Flag("local-addr", "torch", "This node's address."),
    Flag("role", "torch", "ROLE_NAME."),
    Flag("redirects r", "torch", "Streams for files only: 1 out, 2 err, 3 both, or 0:1,1:3."),
    Flag("tee t", "torch", "Streams for files and the console."),
    Flag("local-ranks-filter", "torch", "Show only these local ranks: 0,1."),
    Flag("log-line-prefix-template", "torch", "With ${rank}, ${local_rank} and ${role_name}."),
    Flag("shutdown-timeout", "torch", "Seconds from the stop signal to SIGKILL.", _COUNT),
    Flag("signals-to-handle", "torch", "Signals that stop the launch, and reach its ranks."),
    Flag("monitor-interval", "torch", "No effect: a failure is noticed at once.", float),
    Flag("start-method", "torch", "No effect on a script, as in torchrun."),
    Flag("logdir", "oneflow", "OneFlow's log folder."),
    Flag("redirect_stdout_and_stderr", "oneflow", "Send output to files there.", bool),
    Flag("selected_gpus", "paddle", "One rank for each of these: 0,1."),
    Flag("devices gpus", "paddle", "The same, with logs in ./log by default."),
    Flag("cluster_node_ips", "paddle", "Every node's address."),
    Flag("ips", "paddle", "The same, on ports from 6070, and with logs in ./log."),
    Flag("node_ip host", "paddle", "This node's address in that list."),
    Flag("started_port start_port", "paddle", "The first rank's port on each node.", _PORT),
    Flag("use_paddlecloud", "paddle", "Take the nodes from Paddle's cloud variables.", bool),
    Flag("master", "paddle", "HOST:PORT of node 0."),
    Flag("rank", "paddle", "This node's number.", click.IntRange(min=-1)),
    Flag("job_id", "paddle", "The launch's name."),
    Flag("run_mode", "paddle", "Only collective.", click.Choice(["collective"])),
    Flag("log_overwrite", "paddle", "Empty the log files first.", click.BOOL),
    Flag("log_level", "paddle", "Above 20 or INFO, say nothing unless something fails."),
    Flag("print_config", "paddle", "Print the flags' values."),
)
# The one flag whose spelling tells torchrun's from Paddle's.
LOG_FOLDERS = {"--log-dir": "torch_log_dir", "--log_dir": "log_dir"}

REFUSED = {
    "rdzv-conf": "there is no rendezvous service to configure",
    "run-path": "each rank has its own interpreter anyway, so leave it out",
    "numa-binding": "use `--no-python numactl ...`",
    "virtual-local-rank": "each rank sees the whole lease",
    "logs-specs event-log-handler": "it names a plugin of torchrun's",
    "duplicate-stdout-filters duplicate-stderr-filters": "grep the files in --log-dir",
    "print-completion": "it is for torchrun's own command line",
    "max_restart elastic_level elastic_timeout": "the set of nodes is fixed; see --max-restarts",
    "servers trainers server_num trainer_num gloo_port with_gloo": "there are no parameter servers",
    "auto_parallel_config auto_cluster_config auto_tuner_json": "there is no tuner",
    "legacy sort_ip enable_gpu_log npus xpus": "it has no counterpart here",
}


def spellings(names: str) -> list[str]:
    found = []
    for name in names.split():
        variants = dict.fromkeys((name, name.replace("-", "_"), name.replace("_", "-")))
        found += [f"-{name}"] if len(name) == 1 else [f"--{variant}" for variant in variants]
    return found


def key_of(names: str) -> str:
    return names.split()[0].replace("-", "_")


class Given:
    """The flags that were given, on the command line or in torchrun's PET_ variables."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {
            key: value for key, value in values.items() if value is not None and value is not False
        }
        self.owners = {flag.owner for flag in FLAGS if key_of(flag.names) in self._values}
        if "torch_log_dir" in self._values:
            self.owners.add("torch")

    def __getitem__(self, key: str) -> Any:
        return self._values.get(key)

    def __str__(self) -> str:
        return "\n".join(f"{key}: {value}" for key, value in sorted(self._values.items()))

    def size(self) -> int | Literal["default", "one", "auto", "gpu", "cpu"]:
        text: Any = self["nproc_per_node"]
        if text is None:
            return "one" if self.owners & {"torch", "oneflow"} else "default"
        if text in ("auto", "gpu", "cpu"):
            return text  # type: ignore[no-any-return]
        if not text.isdecimal() or int(text[:9]) < 1:
            raise InputError(f"-n takes a number from 1, or gpu, cpu or auto; not '{text}'")
        return int(text[:9])

    def selected_gpus(self) -> tuple[str, ...]:
        return _listed(self["selected_gpus"] or self["devices"] or "")

    def nodes(self) -> Nodes:
        count = self._node_count()
        if self["standalone"]:
            if count not in (None, 1):
                raise InputError(f"--standalone is for one node, not --nnodes {count}")
            return Nodes(count=1)
        backend = self["rdzv_backend"] or "static"
        if backend not in ("static", "c10d"):
            raise InputError(f"--rdzv-backend {backend} is not supported", "Use static or c10d.")
        address, port = self["master_addr"], self["master_port"]
        if endpoint := self["rdzv_endpoint"] or self["master"]:
            address, port = _endpoint(endpoint, 29400 if backend == "c10d" else None)
        rank = self["node_rank"] if self["rank"] in (None, -1) else self["rank"]
        addresses = _listed(self["cluster_node_ips"] or self["ips"] or "")
        own, first_port = self["node_ip"] or self["local_addr"], self["started_port"]
        if self["ips"] and self["master"]:
            addresses, count = (), count or len(addresses)  # As in Paddle, the master wins.
        elif self["ips"]:
            first_port = first_port or 6070
        elif not self["master"] and (
            addresses or self["node_ip"] or first_port or self["use_paddlecloud"]
        ):
            addresses, own = addresses or ("127.0.0.1",), own or "127.0.0.1"
        if addresses and (address or port):
            raise InputError(
                "a list of nodes has its first as the master, so no other can be given"
            )
        return Nodes(
            count=count,
            rank=rank,
            master_address=address,
            master_port=port,
            own_address=own,
            addresses=addresses,
            first_port=first_port,
            paddle_cloud=bool(self["use_paddlecloud"]),
            needs_rank=backend == "c10d" or bool(self["master"]),
        )

    def _node_count(self) -> int | None:
        if self["nnodes"] is None:
            return None
        match = re.fullmatch(r"([1-9]\d{0,5})(?::([1-9]\d{0,5}))?", self["nnodes"])
        if not match:
            raise InputError(f"--nnodes takes a number from 1, not '{self['nnodes']}'")
        if match[2] not in (None, match[1]):
            raise InputError(f"--nnodes {match[0]} is not supported: the set of nodes is fixed")
        return int(match[1])

    def logs(self, environ: Mapping[str, str]) -> Logs:
        shown = self["local_ranks_filter"]
        if shown and not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", shown):
            raise InputError(f"--local-ranks-filter takes numbers such as 0,1, not '{shown}'")
        ranks = frozenset(map(int, shown.split(","))) if shown else None
        prefix = self["log_line_prefix_template"] or environ.get(
            "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE", ""
        )
        folder = self["torch_log_dir"] or self["log_dir"] or ""
        if "oneflow" in self.owners:
            redirects: dict[int | None, int] = (
                {None: STDOUT | STDERR} if self["redirect_stdout_and_stderr"] else {}
            )
            folder = self["logdir"] or "log"
            return Logs(
                layout="oneflow",
                folder=folder,
                redirects=redirects,
                shown_ranks=ranks,
                overwrite=True,
            )
        if "paddle" in self.owners or "torch" not in self.owners:
            folder = folder or ("log" if self["devices"] or self["ips"] or self["master"] else "")
            if folder:  # Paddle shows the first rank's log, and keeps the others to their files.
                overwrite = bool(self["log_overwrite"])
                return Logs(
                    layout="paddle",
                    folder=folder,
                    shown_ranks=ranks or frozenset({0}),
                    overwrite=overwrite,
                )
        redirects, tee = (_streams(name, self[name] or "0") for name in ("redirects", "tee"))
        filed = folder or any((*redirects.values(), *tee.values()))
        return Logs(
            layout="torch" if filed else "none",
            folder=folder,
            redirects=redirects,
            tee=tee,
            shown_ranks=ranks,
            prefix=prefix,
        )

    def is_quiet(self) -> bool:
        level = (self["log_level"] or "20").upper()
        return int(level[:9]) > 20 if level.isdecimal() else level not in ("DEBUG", "INFO")


def _listed(text: str) -> tuple[str, ...]:
    return tuple(entry.strip() for entry in text.split(",") if entry.strip())


def _endpoint(text: str, default_port: int | None) -> tuple[str, int | None]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:/\s]+))(?::(\d{1,5}))?", text.strip())
    if not match or int(match[3] or 0) > 65535:
        raise InputError(f"'{text}' is not HOST or HOST:PORT")
    return match[1] or match[2], int(match[3]) if match[3] else default_port


def _streams(name: str, text: str) -> dict[int | None, int]:
    if re.fullmatch("[0-3]", text):
        return {None: int(text)}
    if not re.fullmatch(r"\d+:[0-3](,\d+:[0-3])*", text):
        raise InputError(
            f"--{name} takes 0 to 3, or one for each rank such as 0:1,1:3; not '{text}'"
        )
    return {int(rank): int(bits) for rank, bits in (pair.split(":") for pair in text.split(","))}
