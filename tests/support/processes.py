"""Real child processes, for what cannot be tested inside one: signals, caps and crashes."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def start_python(*arguments):
    """A Python child that can import the tests, with its output in pipes."""
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, encoding="utf-8", **pipes)


def finish(child, timeout=120):
    """The exit status, standard output and standard error of a child, which never outlives this."""
    with child:
        try:
            output, errors = child.communicate(timeout=timeout)
        finally:
            child.kill()
    return child.returncode, output, errors


def names_in(folder):
    """What has been left in a folder, hidden files included."""
    return sorted(path.name for path in folder.iterdir())
