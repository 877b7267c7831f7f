"""TensorFlow's LeakyReluGrad."""

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError


def leaky_relu_grad(gradients: Operand, features: Operand, alpha: float = 0.2) -> Value:
    """`gradients` where `features > 0`, and `alpha * gradients` elsewhere."""
    g = as_value(gradients, features.dtype if isinstance(features, Value) else None)
    x = as_value(features, g.dtype)
    shapes = g.type.shape, x.type.shape
    if not g.type.is_float or g.dtype != x.dtype or not (() in shapes or may_be_equal(*shapes)):
        raise BuildError(
            "leaky_relu_grad: gradients and features must be floats of one type and shape, but are "
            f"{g.type} and {x.type}."
        )
    return op.where(x > 0, g, g * alpha)
