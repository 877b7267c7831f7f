"""Opens files with errors that explain themselves, and writes them whole or not at all."""

import atexit
import errno
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, TypeAlias

from interchange.errors import FileError
from interchange.limits import check_deadline

PathLike: TypeAlias = str | os.PathLike[str]

_POLL_SECONDS = 0.01

_drafts: set[Path] = set()
_refusals: ContextVar[Mapping[object, str]] = ContextVar("refusals")


def as_path(path: PathLike) -> Path:
    """A path that the operating system can be asked about."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"A file is named by a path, not by {type(path).__name__}.")
    name = os.fsdecode(path)
    if not name or "\0" in name:
        raise FileError(f"{name!r} is not the name of a file.")
    return Path(name)


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """A file, open for reading. Whatever the system refuses becomes a `FileError`."""
    source = as_path(path)
    with read_errors(source):
        if source.is_dir():
            raise FileError(f"{source} is a folder. Name a file inside it.")
        check_input(source)
        with source.open("rb") as file:
            yield file


def identity(path: Path) -> tuple[int, ...] | None:
    """What all the names of a file share, until it is changed or replaced. None without a file."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return None


@contextmanager
def refusing_to_read(reasons: Mapping[Path, str]) -> Iterator[None]:
    """Within the block, to open one of these files as it is now raises the message given for it."""
    token = _refusals.set({key: text for path, text in reasons.items() if (key := identity(path))})
    try:
        yield
    finally:
        _refusals.reset(token)


def check_input(path: Path) -> None:
    """Raises what `refusing_to_read` has for a file. Call it if another process will open that."""
    if (refusals := _refusals.get(None)) and (message := refusals.get(identity(path))):
        raise FileError(message)


@contextmanager
def read_errors(source: Path) -> Iterator[None]:
    """Turns what the system refuses, while the block looks at a path, into a `FileError`."""
    try:
        yield
    except OSError as error:
        # Windows calls a name invalid that no file can have, such as an address.
        if isinstance(error, FileNotFoundError) or _is_address(source):
            raise FileError(_absence(source)) from error
        raise FileError(f"Cannot read {source}: {error.strerror or error}.") from error


def _is_address(path: Path) -> bool:
    return path.parts[:1] in (("http:",), ("https:",))


def _absence(path: Path) -> str:
    if _is_address(path):
        return f"There is no file {path}. Addresses are not fetched: download the file first."
    if path.is_symlink():
        return f"{path} is a link to {path.readlink()}, which does not exist."
    neighbours = []
    with suppress(OSError):
        neighbours = [other.name for other in islice(path.parent.iterdir(), 2000)]
    close = get_close_matches(path.name, neighbours, n=1, cutoff=0.8)
    hint = f"Did you mean {path.with_name(close[0])}?" if close else "Check the path."
    return f"There is no file {path}. {hint}"


@contextmanager
def atomic(path: PathLike, mode: Literal["wb", "w"] = "wb") -> Iterator[IO[Any]]:
    """An open file whose content replaces `path` only once the block ends without an error.

    Text is UTF-8, with line ends as written. A link is written through, and a file that is
    replaced keeps its permissions.
    """
    text: dict[str, Any] = {"encoding": "utf-8", "newline": ""} if mode == "w" else {}
    named = check_writable(path)
    with write_errors(named):
        if named.exists() and not named.is_file():  # A pipe or a device cannot be replaced.
            with named.open(mode, **text) as file:
                yield file
            return
        target = real_path(named)
        with _draft(target) as draft:
            with draft.open(mode.replace("w", "x"), **text) as file:
                with suppress(OSError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)


def check_new_folder(path: PathLike) -> None:
    """Fails, before long work, where `atomic_folder` would find its place taken."""
    target = as_path(path)
    with write_errors(target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise FileError(f"{target} already exists. Name a folder that is new or empty.")


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """A folder to fill, which appears at `path` only once the block ends without an error."""
    named = as_path(path)
    target = real_path(named)
    check_new_folder(named)
    with write_errors(named), _draft(target) as draft:
        draft.mkdir(parents=True)
        yield draft
        if target.exists():
            target.rmdir()
        draft.replace(target)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that `discard_drafts` knows about."""
    with _draft(Path(tempfile.gettempdir(), "onnxloom")) as folder:
        with write_errors(folder):
            folder.mkdir(mode=0o700)
        yield folder
    if folder.exists():  # Windows keeps a file for as long as a runtime has it mapped.
        atexit.register(_remove, folder)


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Makes the threads and processes that write one path take turns. A kill ends a turn too."""
    lock = target.with_name(f".{target.name[:40]}.lock")
    with write_errors(target):
        while (descriptor := _acquire(lock)) is None:
            check_deadline()
            time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        _remove(lock)
        os.close(descriptor)


def _acquire(lock: Path) -> int | None:
    if sys.platform == "win32":
        with suppress(FileExistsError):  # The system removes the file with its last handle.
            return os.open(lock, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        return None
    import fcntl

    descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), lock.stat()):  # Its last holder may remove it.
            return descriptor
    except OSError as error:
        if not isinstance(error, BlockingIOError | FileNotFoundError):
            return descriptor  # Some network file systems have no locks.
    os.close(descriptor)
    return None


def check_writable(path: PathLike) -> Path:
    """Refuses an output path that cannot work. Call it before long work whose result goes there."""
    named = as_path(path)
    with write_errors(named):
        if named.is_dir():
            raise FileError(f"Cannot write {named}: it is a folder. Name a file inside it.")
        if not named.parent.is_dir():
            raise FileError(f"Cannot write {named}: there is no folder {named.parent}. Create it.")
        if not os.access(named if named.exists() else named.parent, os.W_OK):
            raise FileError(f"Cannot write {named}: permission denied. Choose another path.")
    return named


def real_path(path: Path) -> Path:
    """A path with its links followed. Unlike `Path.resolve`, it never raises on a loop."""
    return Path(os.path.realpath(path))


def discard_drafts() -> None:
    """Removes what unfinished writes have left, for a process that must end without unwinding."""
    for draft in list(_drafts):
        _remove(draft)


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    # Beside the target, because only a rename within one file system is atomic.
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    _drafts.add(draft)
    try:
        yield draft
    finally:
        _remove(draft)
        _drafts.discard(draft)


def _remove(draft: Path) -> None:
    with suppress(OSError):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turns what the system refuses, while the block writes to a path, into a `FileError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = "Choose another path."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space, or choose another path."
        elif isinstance(error, PermissionError):
            remedy = "Close any program that has it open, or choose another path."
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged. "
            + remedy
        ) from error
