"""Products of matrices."""

from interchange import op
from interchange.builder.value import Operand, Value


def matmul(input: Operand, other: Operand) -> Value:
    return op.mat_mul(input, other)
