"""The output types of onnxruntime's own operators, for which onnx has no schemas.

A rule takes the attributes and the types of the inputs, and gives a type for every output that
the operator can have. Whether the inputs are valid is left to the runtime.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from interchange.builder.expression import Origin, Term
from interchange.builder.inference.outputs import infer
from interchange.builder.inference.symbols import broadcast_shape, divided, shifted
from interchange.builder.types import Shape, Type
from interchange.errors import BuildError
from interchange.operators import MICROSOFT, traits_of
from interchange.operators.schemas import find_schema
from interchange.tensors import Dim, numpy_type

Attributes: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[..., Type | Sequence[Type]]

_SINGLE, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_MOST_INPUTS = 9
"""Rules read no input after these, and get None for each that the node leaves out."""
_OPSET = 23
"""Any opset in which pools count their windows as runtimes do."""


def infer_microsoft(
    domain: str, op_type: str, inputs: Sequence[Term | None], attributes: Attributes, count: int
) -> Sequence[Type] | None:
    """The types of a call's outputs, or None if the operator is none of these."""
    if (rule := RULES.get((domain, op_type))) is None:
        return None
    attributes = {**traits_of(op_type, domain).defaults, **attributes}
    types = [term and term.type for term in inputs] + [None] * (_MOST_INPUTS - len(inputs))
    try:
        found = rule(attributes, *types)
    except (BuildError, IndexError, ValueError):  # It may lie in a branch that is never taken.
        found = rule(attributes, *(of and of.with_shape(None) for of in types))
    outputs = [found] if isinstance(found, Type) else found
    if count > len(outputs):
        raise BuildError(f"it lists {count} outputs, but {op_type} has {len(outputs)}.")
    return outputs[:count]


def _sizes(x: Type, rank: int) -> Shape:
    return (None,) * rank if x.shape is None else x.shape


def _with_last(x: Type, size: Dim) -> Type:
    return x.with_shape(x.shape and (*x.shape[:-1], size))


def _moved(x: Type, source: int, target: int) -> Type:
    """The type with one axis in another place."""
    if x.shape is None or len(x.shape) < 2:
        return x
    sizes = list(x.shape)
    sizes.insert(target % len(x.shape), sizes.pop(source))
    return x.with_shape(sizes)


def _times(size: Dim, factor: int) -> Dim:
    return size * factor if isinstance(size, int) else size if factor == 1 else None


def _sum(a: Dim, b: Dim) -> Dim:
    return shifted(a, b) if isinstance(b, int) else shifted(b, a) if isinstance(a, int) else None


def _as(op_type: str, a: Attributes, *inputs: Type) -> Type:
    """The first input's type, in the shape that a standard operator gives."""
    schema = find_schema("", op_type, _OPSET)
    assert schema
    terms = [Term(Type(_SINGLE, of.shape), Origin.INPUT) for of in inputs]
    shared = {name: value for name, value in a.items() if name in schema.attributes}
    return inputs[0].with_shape(infer(schema, terms, shared, 1)[0].shape)


def _windowed(op_type: str, a: Attributes, x: Type, *weights: Type) -> Type:
    if not a["channels_last"]:
        return _as(op_type, a, x, *weights)
    return _moved(_as(op_type, a, _moved(x, -1, 1), *weights), 1, -1)


def _broadcast(x: Type, *others: Type) -> Type:
    shape = x.shape
    for other in others:
        is_known = shape is not None and other.shape is not None
        shape = broadcast_shape(shape or (), other.shape or ()) if is_known else None
    return x.with_shape(shape)


def _fused_matmul(a: Attributes, left: Type, right: Type, *_: Any) -> Type:
    def arranged(x: Type, side: str) -> Type:
        x = _moved(x, 0, -2) if a[f"transBatch{side}"] else x
        return _moved(x, -1, -2) if a[f"trans{side}"] else x

    return _as("MatMul", {}, arranged(left, "A"), arranged(right, "B"))


def _simplified_normalization(a: Attributes, x: Type, scale: Type, *_: Any) -> list[Type]:
    statistic = x.shape and (*x.shape[: a["axis"]], *[1] * len(x.shape[a["axis"] :]))
    return [Type(scale.dtype, x.shape), Type(numpy_type(a["stash_type"]), statistic)]


def _skip_normalization(_: Attributes, x: Type, *others: Any) -> list[Type]:
    statistic = _with_last(x, 1)._replace(dtype=_SINGLE)
    return [x, statistic, statistic, x]


def _embedding(ids: Type, words: Type) -> list[Type]:
    batch, time = _sizes(ids, 2)
    y = words.with_shape((batch, time, _sizes(words, 2)[1]))
    return [y, Type(_INT32, (batch,)), y]


def _attention(a: Attributes, x: Type, weights: Type, past: Type | None) -> list[Type]:
    (batch, time, _), heads = _sizes(x, 3), a["num_heads"]
    width = a["qkv_hidden_sizes"][2] if a["qkv_hidden_sizes"] else divided(_sizes(weights, 2)[1], 3)
    total = _total_length(past, time, is_buffer=a["past_present_share_buffer"])
    present = (2, batch, heads, total, divided(width, heads))
    return [x.with_shape((batch, time, width)), x.with_shape(present)]


def _total_length(past: Type | None, time: Dim, *, is_buffer: object) -> Dim:
    """The length of a cache with the new steps. A buffer has room for them already."""
    return time if past is None else _sum(_sizes(past, 4)[-2], 0 if is_buffer else time)


def _multi_head_attention(a: Attributes, q: Type, k: Any, v: Any, *rest: Any) -> list[Type]:
    heads = a["num_heads"]

    def length_and_head_size(x: Type) -> tuple[Dim, Dim]:
        shape = _sizes(x, 3)
        if len(shape) == 3:
            return shape[1], divided(shape[2], heads)
        return shape[2 if len(shape) == 4 else 1], shape[-1]  # in heads already, or packed

    batch, time = _sizes(q, 3)[:2]
    v = v or k or q
    (keys, key_size), (_, value_size) = length_and_head_size(k or q), length_and_head_size(v)
    total = _total_length(rest[3], keys, is_buffer=rest[5])
    width = v.shape[2] if len(v.shape or ()) == 3 else _times(value_size, heads)
    others = [(batch, heads, total, key_size), (batch, heads, total, value_size)]
    return [*map(q.with_shape, [(batch, time, width), *others, (batch, heads, time, total)])]


def _group_query_attention(a: Attributes, q: Type, k: Any, _: Any, *rest: Any) -> list[Type]:
    (batch, time, width), heads, shared = _sizes(q, 3), a["num_heads"], a["kv_num_heads"]
    size = divided(width, heads if k else heads + 2 * shared)
    y = q if k and q.shape else q.with_shape((batch, time, _times(size, heads)))
    stored_size = None if a["kv_cache_bit_width"] else size
    cache = (rest[0] or q).with_shape((batch, shared, None, stored_size))
    return [y, cache, cache, q.with_shape((batch, heads, time, None))]


def _linear_attention(
    a: Attributes, q: Type, _: Type, v: Type, past: Any, *rest: Any
) -> list[Type]:
    (batch, time, width), heads = _sizes(v, 3), a["kv_num_heads"]
    size = divided(width, heads)
    y = q.with_shape((batch, time, _times(size, max(heads, a["q_num_heads"]))))
    return [
        y,
        past or q.with_shape((batch, heads, divided(_sizes(q, 3)[2], a["q_num_heads"]), size)),
    ]


def _gated_delta_net(_: Attributes, q: Type, k: Any, v: Any, *rest: Any) -> list[Type]:
    state = rest[3] or Type(_SINGLE, (None,) * 4)
    return [v or q.with_shape(q.shape and (*q.shape[:-1], *_sizes(state, 4)[1:3])), state]


def _causal_convolution(
    a: Attributes, x: Type, weight: Type, _: Any, past: Any, *rest: Any
) -> list[Type]:
    sizes = list(_sizes(x, 3))
    sizes[1 if a["channels_last"] else -1] = _times(
        shifted(_sizes(weight, 3)[-1], -1), a["dilation"]
    )
    return [x, past or x.with_shape(x.shape and sizes)]


def _lstm(a: Attributes, x: Type, _: Type, r: Type, *others: Any) -> list[Type]:
    (time, batch, _size), sides = _sizes(x, 3), 1 + (a["direction"] == "bidirectional")
    state = (sides, batch, a.get("hidden_size") or _sizes(r, 3)[1])
    return [*map(x.with_shape, [(time, *state), state, state])]


def _gather_blocks(a: Attributes, data: Type, indices: Type, scales: Type, *_: Any) -> Type:
    if data.dtype == np.uint8 and data.shape:
        data = _with_last(data, _times(data.shape[-1], 8 // a["bits"]))
    if data.shape is None or indices.shape is None:
        return scales.with_shape(None)
    axis = a["gather_axis"] % len(data.shape)
    return scales.with_shape((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))


def _retyped(x: Type, like: Type | None, otherwise: Any = np.float32) -> Type:
    return Type(like.dtype if like else np.dtype(otherwise), x.shape)


_BY_NAMES: dict[str, Rule] = {
    "BiasAdd BiasGelu FastGelu Gelu GroupNorm QuickGelu RotaryEmbedding": lambda _, *x: x[0],
    "BiasSplitGelu": lambda _, *x: _with_last(x[0], divided(_sizes(x[0], 1)[-1], 2)),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": _skip_normalization,
    "EmbedLayerNormalization": lambda _, *x: _embedding(x[0], x[2]),
    "Attention": lambda a, *x: _attention(a, x[0], x[1], x[4]),
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
    "GatedRMSNorm MoE MRotaryEmbedding QMoE": lambda _, *x: x[0],
    "LinearAttention": _linear_attention,
    "GatedDeltaNet": _gated_delta_net,
    "CausalConvWithState": _causal_convolution,
    "FusedConv": lambda a, *x: _as("Conv", a, *x[:2]),
    "NhwcConv": lambda a, *x: _moved(_as("Conv", a, *(_moved(t, -1, 1) for t in x[:2])), 1, -1),
    "FusedGemm": lambda a, *x: _as("Gemm", a, *x[:2]),
    "FusedMatMul TransposeMatMul": _fused_matmul,
    "DynamicQuantizeMatMul GemmFastGelu": lambda _, *x: _as("MatMul", {}, *x[:2]),
    "CDist": lambda _, *x: x[0].with_shape(_sizes(points, 2)[0] for points in x[:2]),
    # Quantised weights or activations
    "MatMulNBits": lambda a, *x: _with_last(x[0], a["N"]),
    "MatMulBnb4": lambda a, *x: _with_last(x[0], a["N" if a["transB"] else "K"]),
    "GatherBlockQuantized": _gather_blocks,
    "MatMulIntegerToFloat": lambda _, *x: _retyped(_as("MatMul", {}, *x[:2]), x[2]),
    "DynamicQuantizeLSTM": _lstm,
    "QAttention": lambda a, *x: _attention(a, _retyped(x[0], x[2]), x[1], x[8]),
    "QEmbedLayerNormalization": lambda _, *x: _embedding(x[0], _retyped(x[2], x[8]))[:2],
    "DequantizeLinear": lambda _, *x: _retyped(x[0], x[1]),
    "QuantizeLinear": lambda _, *x: _retyped(x[0], x[2], np.uint8),
    "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax": lambda _, *x: x[0],
    "QLinearAdd QLinearMul": lambda _, *x: _broadcast(x[0], x[3]),
    "QLinearWhere": lambda _, *x: _broadcast(x[1], x[0], x[4]),
    "QLinearConcat": lambda a, *x: _retyped(_as("Concat", a, *filter(None, x[2::3])), x[1]),
    "QLinearAveragePool": lambda a, *x: _windowed("AveragePool", a, x[0]),
    "QLinearGlobalAveragePool": lambda a, *x: _windowed("GlobalAveragePool", a, x[0]),
    "QLinearConv": lambda a, *x: _retyped(_windowed("Conv", a, x[0], x[3]), x[7]),
    "QGemm": lambda a, *x: _retyped(_as("Gemm", a, x[0], x[3]), x[7] and (x[8] or x[0])),
    # Text
    "Tokenizer": lambda _, *x: x[0].with_shape(x[0].shape and (*x[0].shape, None)),
    "MurmurHash3": lambda a, *x: _retyped(x[0], None, np.uint32 if a["positive"] else np.int32),
}
RULES: dict[tuple[str, str], Rule] = {
    ("", "SimplifiedLayerNormalization"): _simplified_normalization,
    **{(MICROSOFT, name): rule for names, rule in _BY_NAMES.items() for name in names.split()},
}
