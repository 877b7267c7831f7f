"""The forms that operators had before their newest version, in which calls are kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from interchange.builder.expression import Call, Term
from interchange.builder.known_values import exact_value

HAMMING_BEFORE_29 = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


class Spelling(NamedTuple):
    """A call as one node of the target opset."""

    op_type: str
    inputs: Sequence[Term | None]
    attributes: Mapping[str, Any]
    domain: str = ""
    doc_string: str | None = None


def downgraded(call: Call, opset: int) -> Spelling:
    """A call in the form that an opset has for it. Most operators have only one."""
    plain = Spelling(call.op_type, call.inputs, call.attributes, call.domain, call.doc_string)
    downgrade = None if call.domain else _DOWNGRADES.get(call.op_type)
    return downgrade(plain, opset) if downgrade else plain


def _dft(node: Spelling, opset: int) -> Spelling:
    if opset >= 20:
        return node
    axis = exact_value(node.inputs[2]) if len(node.inputs) > 2 else -2
    if axis is None:
        return node
    inputs = node.inputs[: 2 if len(node.inputs) > 1 and node.inputs[1] else 1]
    return node._replace(inputs=inputs, attributes={**node.attributes, "axis": int(axis)})


def _grid_sample(node: Spelling, opset: int) -> Spelling:
    if opset < 20 and node.attributes.get("mode") == "cubic":
        return node._replace(attributes={**node.attributes, "mode": "bicubic"})
    return node


def _hamming_window(node: Spelling, opset: int) -> Spelling:
    if opset >= 29:
        return node
    # Older versions have no coefficients to set, and theirs are not today's defaults.
    given = {"alpha": None, "beta": None, **node.attributes}
    return node._replace(
        attributes={k: v for k, v in given.items() if (k, v) not in HAMMING_BEFORE_29.items()}
    )


def _pool(node: Spelling, opset: int) -> Spelling:
    """With `ceil_mode`, inference before opset 22 counts a last window that starts in the padding,
    though no runtime computes it. Where that would happen, padding replaces `ceil_mode`."""
    settings = dict(node.attributes)
    sizes = (node.inputs[0].type.shape or ())[2:] if node.inputs[0] else ()
    fixed = [size for size in sizes if isinstance(size, int)]
    count = len(settings["kernel_shape"])
    if (
        opset >= 22
        or not settings.pop("ceil_mode", 0)
        or "auto_pad" in settings
        or len(fixed) < count
    ):
        return node
    strides, dilations = (np.array(settings.get(k, [1] * count)) for k in ("strides", "dilations"))
    before, after = np.reshape(settings.get("pads", [0] * 2 * count), (2, count))
    spans = (np.array(settings["kernel_shape"]) - 1) * dilations + 1
    ends = fixed + before
    starts = -((spans - ends - after) // strides) * strides
    overhangs = np.where(starts < ends, starts + spans - ends - after, 0)
    if np.all(starts < ends) or (settings.get("count_include_pad") and overhangs.any()):
        return node
    return node._replace(
        attributes={**settings, "pads": [*before.tolist(), *(after + overhangs).tolist()]}
    )


def _mean_variance_normalization(node: Spelling, opset: int) -> Spelling:
    # The checker cannot expand its function body unless the default is written out.
    return node._replace(attributes={"axes": (0, 2, 3), **node.attributes})


_DOWNGRADES: dict[str, Callable[[Spelling, int], Spelling]] = {
    "AveragePool": _pool,
    "DFT": _dft,
    "GridSample": _grid_sample,
    "HammingWindow": _hamming_window,
    "MaxPool": _pool,
    "MeanVarianceNormalization": _mean_variance_normalization,
}
