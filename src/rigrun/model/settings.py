"""Settings: what there is, and which source wins."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rigrun.model.errors import InputError, Place, Problem, suggest
from rigrun.model.units import GIB, parse_size

SYSTEM_FILE = Path("/etc/rigrun/config.toml")
VARIABLES = {"RIGRUN_HOME": "home", "RIGRUN_POOL": "pool", "RIGRUN_FAKE_GPUS": "fake-gpus"}
# A checkout may come from anyone, so its own settings cannot grant these.
POWERS = (
    "home",
    "pool",
    "fake-gpus",
    "secrets",
    "gpu.busy-above",
    "run.allow-sudo",
    "run.min-free-disk",
    "run.server-url",
)


class Size(int):
    """Bytes, written with a unit."""


class Table(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    pass


class RunSettings(Table, frozen=True):
    jobs: Annotated[int, Meta(ge=1)] | None = None
    allow_sudo: bool = False
    all_gpus: Annotated[int, Meta(ge=1)] = 1
    include_ignored: tuple[str, ...] = ()
    min_free_disk: Size = Size(GIB)
    server_url: str = ""


class GpuSettings(Table, frozen=True):
    busy_above: Size = Size(GIB)


class NeedSettings(Table, frozen=True):
    gpus: Annotated[int, Meta(ge=0)] | None = None


class Settings(Table, frozen=True):
    home: str = ""
    pool: str = ""
    fake_gpus: str | int = ""
    stop_grace: Annotated[float, Meta(ge=0, le=86400)] = 10.0
    run: RunSettings = RunSettings()
    gpu: GpuSettings = GpuSettings()
    jobs: dict[str, NeedSettings] = {}
    runners: dict[str, NeedSettings] = {}
    env: dict[str, str] = {}
    vars: dict[str, str] = {}
    secrets: dict[str, str] = {}

    @property
    def home_path(self) -> Path:
        if self.home:
            return Path(self.home)
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rigrun"


def load_settings(
    root: Path | None, config: Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    """The settings for a checkout. The file `config` takes the place of the checkout's own."""
    user = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "rigrun/config.toml"
    layers = [_read(path, trusted=True) for path in (SYSTEM_FILE, user) if os.path.isfile(path)]
    if config:
        layers.append(_read(config, trusted=True))
    elif root:
        own = [root / name for name in ("pyproject.toml", "rigrun.toml")]
        layers += [_read(path, trusted=False) for path in own if os.path.isfile(path)]
    given = {key: environ[name] for name, key in VARIABLES.items() if environ.get(name)}
    merged: dict[str, Any] = {}
    for layer in (*layers, _anchor_paths(given, Path())):
        _merge(merged, layer)
    return _convert(merged)


def _read(path: Path, *, trusted: bool) -> dict[str, Any]:
    try:
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read the settings in {path}: {error.strerror}") from error
    shared = path.name == "pyproject.toml"
    if shared and "rigrun" not in text:
        return {}
    import tomllib

    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    if shared:
        table = table.get("tool", {}).get("rigrun", {})
    try:
        _convert(table)
    except msgspec.ValidationError as error:
        wrong_keys = [_at_key(path, text, *found) for found in _unknown_keys(table, Settings)]
        detail = str(error).replace("`$.", "`")
        raise InputError.of(wrong_keys or [Problem(f"{path}: {detail}")]) from error
    if powers := [name for name in POWERS if not trusted and _has(table, name)]:
        hint = f"Move it to ~/.config/rigrun/config.toml, or trust this file: --config {path.name}"
        refusal = "cannot be set by a checkout's own settings"
        raise InputError.of(_at_key(path, text, name, refusal, hint) for name in powers)
    return _anchor_paths(table, path.parent)


def _convert(table: object) -> Settings:
    def to_size(_: type, value: object) -> Size:
        try:
            return Size(0 if value in (0, "0") else parse_size(str(value)))
        except InputError as error:
            raise ValueError(f'Expected a size such as "2GiB", got {value!r}') from error

    return msgspec.convert(table, Settings, dec_hook=to_size)


def _unknown_keys(table: object, kind: Any, prefix: str = "") -> list[tuple[str, str, str]]:
    if not isinstance(table, dict):
        return []
    if getattr(kind, "__origin__", None) is dict:
        known = dict.fromkeys(table, kind.__args__[1])
    elif isinstance(kind, type) and issubclass(kind, Struct):
        known = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    else:
        return []
    found = []
    for key, value in table.items():
        if key in known:
            found += _unknown_keys(value, known[key], f"{prefix}{key}.")
        else:
            choices = [prefix + name for name in known] if prefix else setting_names()
            found.append((prefix + key, "is not a setting", suggest(prefix + key, choices)))
    return found


def setting_names() -> list[str]:
    """Every setting, with those of a fixed table as "table.key"."""
    names = []
    for field in msgspec.structs.fields(Settings):
        names.append(field.encode_name)
        if isinstance(field.default, Table):
            inner = msgspec.structs.fields(field.default)
            names += [f"{field.encode_name}.{each.encode_name}" for each in inner]
    return names


def _at_key(path: Path, text: str, name: str, message: str, hint: str) -> Problem:
    """tomllib gives no positions, so this finds the line on which the key is written."""
    import re

    key = re.escape(name.rpartition(".")[2])
    pattern = re.compile(rf"""(?:^|[\[.{{,])\s*["']?({key})["']?\s*[=.\]]""")
    ours = path.name != "pyproject.toml"
    for number, line in enumerate(text.splitlines(), 1):
        ours = ours or "rigrun" in line
        if ours and (match := pattern.search(line)):
            place = Place(str(path), number, match.start(1) + 1)
            return Problem(f"'{name}' {message}", hint, place, line)
    return Problem(f"{path}: '{name}' {message}", hint)


def _has(table: dict[str, Any], dotted: str) -> bool:
    first, _, rest = dotted.partition(".")
    return first in table and (not rest or _has(table[first], rest))


def _anchor_paths(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    paths = {
        key: os.path.abspath(folder / os.path.expanduser(table[key]))
        for key in ("home", "pool")
        if table.get(key)
    }
    return table | paths


def _merge(into: dict[str, Any], layer: dict[str, Any]) -> None:
    for key, value in layer.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        else:
            into[key] = value
