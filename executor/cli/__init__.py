"""The `onnxloom` command: argument parsing and printing only."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. Without arguments, as the process itself."""
    try:
        from executor.cli.application import run

        return run(sys.argv[1:] if arguments is None else arguments, own_process=arguments is None)
    except KeyboardInterrupt:
        return 130
