"""Tells a model's weights from its other stored tensors."""

import re
from collections.abc import Iterable

import numpy as np

from interchange.autodiff.activity import carries_gradient, read_terms
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.value import Value
from interchange.tensors import to_array

# The inputs through which a stored float tensor is a setting or a statistic, not a weight.
_SETTINGS = {
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "DequantizeLinear": (1,),
    "Dropout": (1,),
    "MaxRoiPool": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "OneHot": (1, 2),
    "Pad": (2,),
    "Pow": (1,),
    "QuantizeLinear": (1,),
    "QLinearConv": (1, 4, 6),
    "QLinearMatMul": (1, 4, 6),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "RoiAlign": (1,),
    "RotaryEmbedding": (1, 2),
    "STFT": (2,),
    "SoftmaxCrossEntropyLoss": (2,),
}
# PyTorch's names for tensors that the code makes, as opposed to parameters.
_TRACED_CONSTANT = re.compile(r"/Constant(OfShape)?(_\d+)?_output_0$")


def weights_of(outputs: Iterable[Value]) -> list[Value]:
    """The stored float tensors that the outputs depend on as weights.

    Parameters of the builder always count and its constants never do. In other files a tensor
    counts unless it is a scalar, which exporters use for epsilons and scales, or a constant of
    the traced code that holds one number throughout, such as an initial state of zeros.
    """
    terms, _ = ancestors((y.term for y in outputs), _data_operands)
    return [Value(term) for term in terms if _is_weight(term)]


def _data_operands(call: Call) -> Iterable[Term]:
    settings = () if call.domain else _SETTINGS.get(call.op_type, ())
    for position, term in enumerate(read_terms(call)):
        is_data = term is not None and (term.trainable or position not in settings)
        if term is not None and is_data and carries_gradient(call, position, term):
            yield term


def _is_weight(term: Term) -> bool:
    if term.stored is None or not term.type.is_float:
        return False
    if term.trainable is not None:
        return term.trainable
    if not len(term.stored.shape) or not term.stored.size:
        return False
    if not _TRACED_CONSTANT.search(term.name or ""):
        return True
    values = term.stored if isinstance(term.stored, np.ndarray) else to_array(term.stored)
    return bool((values != values.flat[0]).any())
