"""Tells a model's weights from its other stored tensors."""

from collections.abc import Iterable

from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.value import Value

# The inputs through which a stored float tensor is a setting or a statistic, not a weight.
_SETTINGS = {
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "DequantizeLinear": (1,),
    "Dropout": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "OneHot": (1, 2),
    "Pad": (2,),
    "Pow": (1,),
    "QuantizeLinear": (1,),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "RotaryEmbedding": (1, 2),
    "STFT": (2,),
    "SoftmaxCrossEntropyLoss": (2,),
}


def weights_of(outputs: Iterable[Value]) -> list[Value]:
    """The stored float tensors that the outputs depend on as weights.

    Parameters of the builder always count and its constants never do. In other files a tensor
    counts unless it is a scalar, which exporters use for epsilons and scales.
    """
    terms, _ = ancestors((y.term for y in outputs), _data_operands)
    return [Value(term) for term in terms if _is_weight(term)]


def _data_operands(call: Call) -> Iterable[Term]:
    settings = _SETTINGS.get(call.op_type, ())
    read = [
        term
        for position, term in enumerate(call.inputs)
        if term and (term.trainable or position not in settings)
    ]
    read += [term for body in call.bodies for term in body.results]
    return (term for term in read if term.type.is_float)


def _is_weight(term: Term) -> bool:
    if term.stored is None or not term.type.is_float:
        return False
    shape = term.stored.shape
    return len(shape) > 0 and 0 not in shape if term.trainable is None else term.trainable
