"""onnxruntime's own operators, differentiated as the standard ones that they stand for."""

from functools import partial

from interchange.autodiff.registry import decomposition, discrete, straight_through_form
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.operators import MICROSOFT

fused = partial(decomposition, domain=MICROSOFT)
unrounded = partial(straight_through_form, domain=MICROSOFT)

discrete("MurmurHash3", "Tokenizer", domain=MICROSOFT)


def refuse(**features: object) -> None:
    for name, value in features.items():
        if isinstance(value, Value) or value:
            raise BuildError(f"there is no gradient rule for this operator with {name}.")


def plus(x: Value, *terms: Value | None) -> Value:
    return sum((term for term in terms if term is not None), x)
