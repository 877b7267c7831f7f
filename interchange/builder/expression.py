"""The graph behind values: terms, the calls that produce them, and bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from operator import attrgetter
from typing import Any, final

import onnx_ir as ir

from interchange.builder.types import Type
from interchange.tensors import Array

# Creation order is a topological order, and makes the same program give the same file.
next_serial = count().__next__


@dataclass(eq=False, slots=True)
class Scope:
    """The extent of one body. A call belongs to the body that was being traced when it was made."""

    is_open: bool = True


current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
current_prefix: ContextVar[str] = ContextVar("current_prefix", default="")


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Puts `name/` before the names of the nodes and parameters that are made inside it."""
    token = current_prefix.set(f"{current_prefix.get()}{name}/")
    try:
        yield
    finally:
        current_prefix.reset(token)


class Origin(Enum):
    """Where a term's value comes from, which is also how a file holds it."""

    CALL = auto()
    INPUT = auto()
    ARGUMENT = auto()
    INITIALIZER = auto()
    CONSTANT = auto()


@dataclass(eq=False, slots=True)
class GradientSlot:
    """What may be switched about a term's gradient, as in PyTorch. In-place forms pass it on."""

    trainable: bool | None = None
    """Whether a stored tensor is a weight; None if it comes from a file that does not say."""
    requires_grad: bool = False
    owner: Any = None
    """The `Value` that stands for a leaf. To any other, an in-place form is plain arithmetic."""
    may_be_numbered: bool = False
    """True for a module's tensor, whose name the user did not choose."""
    grad: Any = None
    """The `Value` that `backward` has left here."""


@final
@dataclass(eq=False, frozen=True, slots=True, repr=False)
class Term:
    """One tensor of an expression. To know more about it, make another: see `calls.assume`."""

    type: Type
    origin: Origin
    name: str | None = None
    call: Call | None = None
    scope: Scope | None = None
    stored: Array | ir.TensorProtocol | None = None
    """A leaf's data. One that comes from a file stays a tensor, so that it is never copied."""
    elements: Array | None = None
    slot: GradientSlot = field(default_factory=GradientSlot)
    serial: int = field(default_factory=next_serial)

    @property
    def known(self) -> Array | None:
        """The elements of a small tensor, as far as `known_values` has followed them. A tensor
        that gets a gradient varies, so no rule may treat it as a constant."""
        return None if self.slot.requires_grad else self.elements


@dataclass(eq=False, slots=True, repr=False)
class Call:
    """One use of an operator, in the terms of its newest version.

    Whoever makes it may still name it and say what it supersedes, which changes no result.
    """

    op_type: str
    inputs: tuple[Term | None, ...]
    attributes: Mapping[str, Any]
    """Only those that differ from their defaults. A graph attribute is a `Body`."""
    domain: str = ""
    version: int | None = None
    """The opset of `domain`, unless that is the default domain, whose opset `build` chooses."""
    name: str | None = None
    bodies: tuple[Body, ...] = ()
    outputs: tuple[Term, ...] = ()
    doc_string: str | None = None
    supersedes: Mapping[Term, Term] | None = None
    """Older terms and their equals, to be used instead in any graph that holds this call."""
    is_alias: bool = False
    """True for an Identity that only tells more about its input, and for which no node stands."""
    fused: Term | None = None
    """For an alias: the same result from one operator, to be read in the opsets that have it."""
    prefix: str = field(default_factory=current_prefix.get)
    scope: Scope | None = field(default_factory=current_scope.get)
    serial: int = field(default_factory=next_serial)

    @property
    def captures(self) -> tuple[Term, ...]:
        """The outer terms that the call's bodies read."""
        return tuple(dict.fromkeys(term for body in self.bodies for term in body.captures))

    @property
    def operands(self) -> tuple[Term | None, ...]:
        """All that the outputs depend on: the inputs, then the captures."""
        return self.inputs + self.captures if self.bodies else self.inputs

    @property
    def label(self) -> str:
        named = (term.name for term in self.outputs if term.name)
        return self.name or next(named, self.prefix + self.op_type)


@dataclass(eq=False, slots=True, repr=False)
class Body:
    """A traced function: a branch of If, or the step of a loop."""

    scope: Scope
    arguments: tuple[Term, ...]
    results: tuple[Term, ...]
    calls: Sequence[Call]
    captures: tuple[Term, ...]


def ancestors(
    roots: Iterable[Term],
    follow: Callable[[Call], Iterable[Term | None]] = attrgetter("operands"),
    stop: Callable[[Term], bool] | None = None,
) -> tuple[list[Term], list[Call]]:
    """The terms and calls that `roots` depend on, oldest first, without recursion.

    `follow` gives the terms that a call leads to. A term for which `stop` holds is listed, but
    what lies behind it is not.
    """
    pending: list[Term | None] = list(roots)
    terms: set[Term] = set()
    calls: set[Call] = set()
    while pending:
        term = pending.pop()
        if term is None or term in terms:
            continue
        terms.add(term)
        if term.call is not None and term.call not in calls and not (stop and stop(term)):
            calls.add(term.call)
            pending.extend(follow(term.call))
    by_age = attrgetter("serial")
    return sorted(terms, key=by_age), sorted(calls, key=by_age)
