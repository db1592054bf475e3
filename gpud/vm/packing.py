"""Packs modules of this package into an archive that a VM's Python can run. Not itself packed."""

from __future__ import annotations

import io
import re
import zipfile
from pathlib import Path
from typing import Callable

_IMPORT = re.compile(r"^ *from (gpud\.[\w.]+) import ([\w, ]*)", re.MULTILINE)
_TOP = Path(__file__).parents[2]


def sources_of(module: str) -> dict[str, str]:
    """The module and all that it needs from gpud, by their paths in an archive."""
    sources: dict[str, str] = {}
    wanted = [module.replace(".", "/")]
    for stem in wanted:
        if f"{stem}.py" in sources:
            continue
        for package in list(Path(stem).parents)[-2::-1]:
            sources[f"{package}/__init__.py"] = ""
        sources[f"{stem}.py"] = text = (_TOP / f"{stem}.py").read_text(encoding="utf-8")
        for source, names in _IMPORT.findall(text):
            imported = source.replace(".", "/")
            is_package = (_TOP / imported).is_dir()
            wanted += [f"{imported}/{x}" for x in names.split(", ")] if is_package else [imported]
    return sources


def pack(module: str, rewrite: Callable[[str], str] = str) -> bytes:
    """An archive that calls the module's `main`. The same sources always give the same bytes."""
    files = {"__main__.py": f"from {module} import main\n\nmain()\n"}
    files.update({path: rewrite(source) for path, source in sources_of(module).items()})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return buffer.getvalue()
