"""Finds the commands, and gives all of them the same guards, errors and exit statuses."""

import inspect
import os
import pkgutil
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

import executor
from executor.cli import commands, process
from executor.cli.options import LimitOption, TimeoutOption, parse_limits
from executor.cli.outputs import sparing_inputs
from executor.cli.printing import echo, note, print_error
from executor.cli.process import Status
from interchange.errors import Error
from interchange.limits import set_limits, time_limit

_ORDER = (
    "inspect",
    "run",
    "compare",
    "repair",
    "quantize",
    "bench",
    "grad",
    "stream",
    "batch",
    "generate",
    "transcribe",
    "train",
    "extract",
    "convert",
    "backends",
)
_SHARED = {"timeout": TimeoutOption, "limit": LimitOption, "_context": typer.Context}


def run(arguments: Sequence[str], *, own_process: bool) -> int:
    """Parses the arguments and runs their command."""
    if own_process:
        process.prepare()
    try:
        _application(own_process)(list(arguments) or ["--help"], prog_name="onnxloom")
    except SystemExit as end:
        return int(end.code or 0)
    return Status.SUCCESS


def _application(own_process: bool) -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(names, key=lambda name: (*_ORDER, name).index(name)):
        command = import_module(f"{commands.__name__}.{name}").command
        summary = command.__doc__.partition("\n")[0]  # Left to itself, Typer would cut it short.
        application.command(name, short_help=summary)(_supervised(command, own_process))
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        echo(f"onnxloom {executor.__version__}")  # type: ignore[attr-defined]
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Build, run, validate and differentiate ONNX models.

    To see it work: onnxloom run example:tagger --random
    """


def _supervised(command: Callable[..., int | None], own_process: bool) -> Callable[..., None]:
    @wraps(command)
    def supervised(
        *, timeout: float | None, limit: list[str] | None, _context: typer.Context, **arguments: Any
    ) -> None:
        def work() -> int | None:
            with (
                set_limits(**parse_limits(limit or [])),
                time_limit(timeout),
                process.watchdog(timeout) if own_process else nullcontext(),
                sparing_inputs(_context.command.params, arguments),
            ):
                return command(**arguments)

        raise typer.Exit(_status_of(work))

    signature = inspect.signature(command, eval_str=True)
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _SHARED.items()
    ]
    parameters = [*signature.parameters.values(), *shared]
    supervised.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    supervised.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return supervised


def _status_of(work: Callable[[], int | None]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}", "yellow")
            status = work()
        process.flush_output()
    except (typer.Exit, typer.Abort, typer.TyperException):
        raise
    except Exception as error:
        if process.is_closed_pipe(error):
            process.silence_output()
            return Status.CLOSED_PIPE
        if os.environ.get("ONNXLOOM_DEBUG"):
            traceback.print_exc()
        with suppress(OSError):  # Left in the buffer, it would fail again at exit.
            process.flush_output()
        return _report(error)
    return status or Status.SUCCESS


def _report(error: Exception) -> Status:
    if isinstance(error, Error):
        print_error(str(error))
    elif isinstance(error, OSError):
        print_error(f"{error.filename or 'Input or output'}: {error.strerror or error}.")
    elif isinstance(error, MemoryError):
        print_error("Out of memory. Use smaller inputs, or a machine with more memory.")
    else:
        print_error(
            f"{type(error).__name__}: {error}. This is a fault in onnxloom itself. Please report "
            "it, with the traceback that ONNXLOOM_DEBUG=1 prints."
        )
        return Status.INTERNAL_FAULT
    return Status.BAD_INPUT
