"""Builds tiny wheels, and projects that build them, so that installers need no index."""

import zipfile
from pathlib import Path


def build_wheel(folder, name, version="1.0", files=None, scripts=(), programs=None, data=None):
    """By default the package has VERSION, and each script calls its main(), which prints that."""
    module = f"VERSION = {version!r}\ndef main():\n    print({name!r}, VERSION)\n"
    info = f"{name}-{version}.dist-info"
    entries = {f"{name}/__init__.py": module} if files is None else dict(files)
    for kind, extra in (("scripts", programs), ("data", data)):
        entries |= {f"{name}-{version}.data/{kind}/{k}": v for k, v in (extra or {}).items()}
    entries[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    entries[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    if scripts:
        lines = "".join(f"{script} = {name}:main\n" for script in scripts)
        entries[f"{info}/entry_points.txt"] = f"[console_scripts]\n{lines}"
    entries[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*entries, f"{info}/RECORD"])

    wheel = Path(folder) / f"{name}-{version}-py3-none-any.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in entries.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (0o100755 if ".data/scripts/" in path else 0o100644) << 16
            archive.writestr(entry, text)
    return wheel


def write_project(folder, wheel, before_build=""):
    """A source tree whose every build, editable or not, runs `before_build` and gives `wheel`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(
        f"import shutil\n{before_build}\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    shutil.copy({str(wheel)!r}, folder)\n"
        f"    return {wheel.name!r}\n"
        "build_editable = build_wheel\n"
    )
    return folder
