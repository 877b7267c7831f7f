"""Pins what users may rely on: names, arguments, members and flags.

A line of public_surface.txt may gain arguments, and new lines may be added, but nothing may go.
After adding to the surface, run `python -m tests.test_public_surface` to record it.
"""

import inspect
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path

import typer

import executor as ex
import interchange as ix
from executor import backend, testing
from executor.cli.application import _application

PINNED = Path(__file__).with_name("public_surface.txt")
# How the builder itself reads a Value, how loops pass a signature on, and how jobs join reports.
INTERNAL = {"term", "type", "with_signature", "tallies"}


def arguments(function):
    """A signature without annotations or defaults: `a, b=, *, c=`."""
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        optional = "=" * (parameter.default is not parameter.empty)
        words.append(marks.get(parameter.kind, "") + name + optional)
    return ", ".join(words)


def described(path, member):
    if inspect.isfunction(member) or inspect.ismethod(member):
        yield f"{path}({arguments(member)})"
    elif inspect.isclass(member) and not issubclass(member, Exception):
        is_record = is_dataclass(member)
        is_made_by_users = not is_record and member not in (ix.Value, ex.Runtime)
        yield f"{path}({arguments(member)})" if is_made_by_users else path
        names = (
            {*dir(member), *(field.name for field in fields(member))} if is_record else dir(member)
        )
        for name in sorted(name for name in names if name[0] != "_" and name not in INTERNAL):
            # The methods of Value repeat the functions, whose arguments are pinned already.
            inner = None if member is ix.Value else getattr(member, name, None)
            yield from described(f"{path}.{name}", inner if inspect.isroutine(inner) else None)
    else:
        yield path


def surface():
    modules = {"ix": ix, "ex": ex, "ex.backend": backend, "ex.testing": testing}
    for prefix, module in modules.items():
        for name in sorted(module.__all__):
            yield from described(f"{prefix}.{name}", getattr(module, name))
    for name in sorted(ix.nn.__all__):  # A layer's methods are Module's, and `forward`.
        member = getattr(ix.nn, name)
        if inspect.isclass(member) and name != "Module":
            called = f" {arguments(member.forward)}" if hasattr(member, "forward") else ""
            made = member if hasattr(member, "__signature__") else partial(member.__init__, None)
            yield f"ix.nn.{name}({arguments(made)}){called.replace('self, ', '')}"
        else:
            yield from described(f"ix.nn.{name}", member)
    for name in ix.nn.init.__all__:
        yield from described(f"ix.nn.init.{name}", getattr(ix.nn.init, name))
    yield "ix.op: " + " ".join(ix.op.__all__)
    for name, command in typer.main.get_command(_application(False)).commands.items():
        flags = sorted(flag for option in command.params for flag in option.opts if flag[0] == "-")
        yield f"onnxloom {name}: {' '.join(flags)}"


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_every_public_function_and_class_is_documented():
    members = {name: getattr(package, name) for package in (ix, ex) for name in package.__all__}
    assert [name for name, member in members.items() if not inspect.getdoc(member)] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
