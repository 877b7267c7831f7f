"""The gradients that users choose: none for `detach`, and their own for `custom_gradient`."""

from interchange.autodiff.registry import Gradients, vjp
from interchange.builder import marks
from interchange.builder.value import Value


@vjp(marks.DETACH, domain=marks.DOMAIN)
def detach(g: Value, y: Value, x: Value) -> Gradients:
    return None
