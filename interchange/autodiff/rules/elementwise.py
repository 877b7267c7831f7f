"""Gradients of arithmetic on each element."""

from interchange.autodiff.registry import Gradients, vjp
from interchange.builder.value import Value


@vjp("Add", broadcasts=True)
def add(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return g, g


@vjp("Mul", broadcasts=True)
def mul(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return g * b, g * a


@vjp("Identity")
def identity(g: Value, y: Value, x: Value) -> Gradients:
    return g
