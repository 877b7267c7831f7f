"""The gradient of Einsum, which is another Einsum."""

from functools import partial
from string import ascii_letters

from interchange.autodiff.axes import identity_matrix
from interchange.autodiff.cotangents import unbroadcast
from interchange.autodiff.registry import Gradients, vjp
from interchange.builder import op
from interchange.builder.sizes import filled, shape_of, size_of
from interchange.builder.value import Value
from interchange.operators.einsum import ELLIPSIS, dotted, einsum_labels


@vjp("Einsum")
def einsum(g: Value, y: Value, *operands: Value, equation: str) -> Gradients:
    inputs, result = einsum_labels(equation)
    terms = list(zip(inputs, operands, strict=True))
    return [
        partial(_of_operand, labels, x, [(result, g), *terms[:index], *terms[index + 1 :]])
        for index, (labels, x) in enumerate(terms)
    ]


def _of_operand(labels: str, x: Value, others: list[tuple[str, Value]]) -> Value:
    used = "".join(term for term, _ in others)
    if not set(labels) <= set(used):
        others.append((labels, filled(shape_of(x), 1, x.dtype)))
    fresh = (letter for letter in ascii_letters if letter not in used + labels)
    target = ""
    for position, label in enumerate(labels):
        if label in target:
            # A diagonal: the gradient is zero off it.
            axis = position - len(labels) if ELLIPSIS in target else position
            target += next(fresh)
            others.append((label + target[-1], identity_matrix(size_of(x, axis), x.dtype)))
        else:
            target += label
    if ELLIPSIS in used and ELLIPSIS not in target:
        target = ELLIPSIS + target
    equation = dotted(f"{','.join(term for term, _ in others)}->{target}")
    gradient = op.einsum(*(value for _, value in others), equation=equation)
    if gradient.type.shape is not None and gradient.type.shape == x.type.shape:
        return gradient
    # Either side may have been broadcast along an axis of size 1.
    return unbroadcast(op.expand(gradient, shape_of(x)), x)
