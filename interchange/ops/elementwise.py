"""Arithmetic on each element."""

from interchange import op
from interchange.builder.value import Operand, Value


def add(input: Operand, other: Operand) -> Value:
    return op.add(input, other)


def sub(input: Operand, other: Operand) -> Value:
    return op.sub(input, other)


def mul(input: Operand, other: Operand) -> Value:
    return op.mul(input, other)


def div(input: Operand, other: Operand) -> Value:
    return op.div(input, other)


def neg(input: Operand) -> Value:
    return op.neg(input)
