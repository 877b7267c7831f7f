"""Tells a model's weights from its other stored tensors."""

import re
from collections.abc import Iterable

import numpy as np

from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.value import Value
from interchange.operators import traits
from interchange.tensors import to_array

# PyTorch's names for tensors that the code makes, as opposed to parameters.
_TRACED_CONSTANT = re.compile(r"/Constant(OfShape)?(_\d+)?_output_0$")


def weights_of(outputs: Iterable[Value], *, through_quantized: bool = False) -> list[Value]:
    """The stored float tensors that the outputs depend on as weights.

    Parameters of the builder always count and its constants never do. In other files a tensor
    counts unless it is a scalar, which exporters use for epsilons and scales, or a constant of
    the traced code that holds one number throughout, such as an initial state of zeros. Nor do
    the scales and zero points of quantised tensors.
    """

    def data_operands(call: Call) -> Iterable[Term]:
        facts = traits(call)
        dequantizes = facts.broadcasts and any(map(_is_unscaled, call.inputs))
        for position, term in enumerate(read_terms(call)):
            if term is None:
                continue
            is_scale = dequantizes and _unmoved(term).stored is not None and term.type.is_float
            if (is_scale or position in facts.settings) and not term.slot.trainable:
                continue
            if term.type.is_float or (through_quantized and facts.takes_levels(position)):
                yield term

    terms, _ = ancestors((y.term for y in outputs), data_operands)
    return [Value(term) for term in terms if _is_weight(term)]


def read_terms(call: Call) -> list[Term | None]:
    """By position, the inputs whose values a call reads; then the results of its bodies."""
    unread = traits(call).unread
    inputs = [None if position in unread else term for position, term in enumerate(call.inputs)]
    return [*inputs, *(term for body in call.bodies for term in body.results)]


def _is_unscaled(term: Term | None) -> bool:
    """Whether a term holds quantised levels, sums of their products, or a scale found at run time.

    A stored float that is combined with one can only be a scale or a zero point.
    """
    if term is None:
        return False
    source = _unmoved(term)
    if source.call and source.call.op_type == "Sub":  # Of a zero point.
        source = _unmoved(source.call.inputs[0] or source)
    if source.call is None:
        is_narrow = source.type.dtype.itemsize == 1 and source.type.dtype != bool
        return is_narrow and source.stored is not None
    facts = traits(source.call)
    if source.type.is_float:
        return facts.quantizes and facts.dynamic_scale
    return facts.quantizes or bool(facts.quantized_inputs)


def _unmoved(term: Term) -> Term:
    while term.call and 0 in traits(term.call).moves and term.call.inputs[0]:
        term = term.call.inputs[0]
    return term


def _is_weight(term: Term) -> bool:
    if term.stored is None or not term.type.is_float:
        return False
    if term.slot.trainable is not None:
        return term.slot.trainable
    if not len(term.stored.shape) or not term.stored.size:
        return False
    if not _TRACED_CONSTANT.search(term.name or ""):
        return True
    values = term.stored if isinstance(term.stored, np.ndarray) else to_array(term.stored)
    return bool((values != values.flat[0]).any())
