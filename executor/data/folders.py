"""Folders and the names of files, read alike on every system."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from interchange.errors import FileError

# Windows hides these by an attribute, which a copy to another system loses.
_WINDOWS_CLUTTER = ("desktop.ini", "thumbs.db")
_IGNORES_CASE = sys.platform in ("darwin", "win32")


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, by name, without what file managers leave in it."""
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise FileError(f"Cannot list {folder}: {error.strerror or error}.") from error
    return [folder / n for n in names if n[0] != "." and n.lower() not in _WINDOWS_CLUTTER]


def is_test_data(folder: Path) -> bool:
    """Whether a folder is one sample, in the layout of ONNX's test data."""
    return (folder / "input_0.pb").exists()


def would_collide(names: list[str]) -> bool:
    """Whether two of these names are one file on a system that ignores case."""
    return len(set(map(str.casefold, names))) < len(names)


def is_same_place(a: str | Path, b: str | Path) -> bool:
    """Whether two paths name one file or folder, or will once it is written."""
    with suppress(OSError):
        first, second = Path(a).stat(), Path(b).stat()
        if first.st_ino:  # Some of Windows' network drives number every file 0.
            return os.path.samestat(first, second)
    a, b = os.path.realpath(a), os.path.realpath(b)
    return a.casefold() == b.casefold() if _IGNORES_CASE else a == b
