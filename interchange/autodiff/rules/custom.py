"""The gradients that users choose: none for `detach`, and their own for `custom_gradient`."""

import base64
from collections.abc import Sequence
from functools import lru_cache

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from interchange.autodiff.cotangents import zeros_like
from interchange.autodiff.registry import Gradients, discrete, vjp
from interchange.builder import marks
from interchange.builder.lifting import Lifter
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.files import as_model

discrete(marks.DETACH, domain=marks.DOMAIN)


@vjp(marks.CUSTOM_GRADIENT, domain=marks.DOMAIN)
def custom_gradient(
    g: Value | Sequence[Value | None],
    y: Value | Sequence[Value],
    *operands: Value,
    rule: str,
    targets: int,
    saved: int,
    needed: Sequence[bool],
) -> Gradients:
    """The operands are the function's results, the `targets` that get a gradient, the `saved`
    values that the rule reads, and last whatever else the function reads."""
    gs, ys = ([side] if isinstance(side, Value) else side for side in (g, y))
    outputs = [output for output in ys if output is not None]
    first_saved = len(outputs) + targets
    for hidden, is_needed in list(zip(operands, needed, strict=True))[first_saved + saved :]:
        if is_needed:
            raise BuildError(
                f"the function reads {hidden!r}, for which its backward gives no gradient. "
                "Pass that as a positional argument, or detach it."
            )
    if not targets:
        return None
    # A rule that reads a result gets the output, so that a second derivative is custom too.
    arguments = {x.term for x in operands[len(outputs) : first_saved]}
    outer = {x.term: y for x, y in zip(operands, outputs, strict=False) if x.term not in arguments}
    seeds = [zeros_like(y) if g is None else g for g, y in zip(gs, outputs, strict=True)]
    inputs = [*seeds, *(outer.get(x.term, x) for x in operands[first_saved : first_saved + saved])]
    graph = _decoded(rule)
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), targets):
        raise BuildError("its custom gradient does not fit the node.")
    results = Lifter(graph.opset_imports).lift(graph, dict(zip(graph.inputs, inputs, strict=True)))
    return [*[None] * len(outputs), *results]


@lru_cache(maxsize=64)
def _decoded(rule: str) -> ir.Graph:
    try:
        return as_model(onnx.ModelProto.FromString(base64.b64decode(rule, validate=True))).graph
    except (ValueError, DecodeError):
        raise BuildError("its custom gradient is damaged.") from None
