"""The linear layers of a model: float, fused or quantised."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from interchange.builder.expression import Term
from interchange.errors import ModelError
from interchange.graph.flow import constant_values
from interchange.graph.queries import node_label
from interchange.graph.scopes import first_call, is_inside_rewrite, is_made_up, layer_path
from interchange.operators import traits
from interchange.transforms.adapters.matrices import matrix_of
from interchange.transforms.inference import infer_terms

# The exporter that packs three layers into `qkv_proj` also shortens PyTorch's `self_attn`.
_GENAI_ATTENTION = re.compile(r"(?<=\.)attn(?=\.(qkv|[qkvo])_proj$)")


class Part(NamedTuple):
    """A layer as PyTorch had it, and which of a projection's outputs are its own."""

    path: str
    start: int
    end: int


@dataclass(eq=False)
class Projection:
    """`y = scale * x @ W`, perhaps with a bias, where input 1 of `node` holds W in some form."""

    node: ir.Node
    inputs: int
    outputs: int
    ends: tuple[ir.Value, ir.Value] | None
    """x and y. None where the node goes on to more, so that only its weight can be changed."""
    is_transposed: bool = False
    """Whether the node reads W as [outputs, inputs]."""
    path: str = ""

    @property
    def weight(self) -> ir.Value:
        assert self.node.inputs[1] is not None
        return self.node.inputs[1]

    @property
    def is_integer_attention(self) -> bool:
        """Then neither its result nor its weight has a place for an adapter."""
        return traits(self.node).attends and bool(traits(self.node).quantized_inputs)

    @property
    def scale(self) -> float:
        return self.node.attributes.get_float("alpha", 1.0)

    @property
    def stored_name(self) -> str:
        """Of the tensor that W comes from, without an ending such as `.weight_quantized`."""
        value = self.weight
        while (node := value.producer()) and node.inputs and node.inputs[0]:
            value = node.inputs[0]
        return re.sub(r"[./]weight(_\w+)?$", "", value.name or node_label(self.node))

    @cached_property
    def parts(self) -> list[Part]:
        path = self.path
        if traits(self.node).attends:
            widths = self.node.attributes.get_ints("qkv_hidden_sizes", [self.outputs // 3] * 3)
            return _split(path, dict(zip(("query", "key", "value"), widths, strict=True)))
        reader = next(iter(self.ends[1].consumers()), None) if self.ends else None
        while reader and traits(reader).elementwise:  # A bias, or an adapter.
            reader = next(iter(reader.outputs[0].consumers()), None)
        if reader and path.endswith("qkv_proj") and "kv_num_heads" in reader.attributes:
            heads, shared = (reader.attributes[n].as_int() for n in ("num_heads", "kv_num_heads"))
            size = self.outputs // (heads + 2 * shared)
            sizes = {"q_proj": heads * size, "k_proj": shared * size, "v_proj": shared * size}
            return _split(path.rpartition(".")[0], sizes)
        return [Part(path, 0, self.outputs)]


def _split(path: str, sizes: Mapping[str, int]) -> list[Part]:
    parts: list[Part] = []
    for name, size in sizes.items():
        start = parts[-1].end if parts else 0
        parts.append(Part(f"{path}.{name}", start, start + size))
    return parts


def find_projections(model: ir.Model) -> list[Projection]:
    """Those whose weight is a stored matrix, or is computed from stored tensors alone.

    Two have one path if they are calls of one layer, or stand for it in two branches.
    """
    found = list(_projections(model))
    by_path = defaultdict[str, list[Projection]](list)
    for each in found:
        each.path = _GENAI_ATTENTION.sub("self_attn", layer_path(each.node) or each.stored_name)
        by_path[each.path].append(each)
    for each in found:
        firsts = (
            by_path.get(first_call(each.path), ()) if first_call(each.path) != each.path else ()
        )
        if any(_have_one_matrix(each, first) for first in firsts):
            each.path = first_call(each.path)
    groups = defaultdict[tuple[str, ir.Graph | None], list[Projection]](list)
    for each in found:
        groups[each.path, each.node.graph].append(each)
    for (path, _), group in groups.items():
        _tell_apart(path, group)
    return found


def _tell_apart(path: str, group: Sequence[Projection]) -> None:
    """One module may multiply by several matrices itself, as MultiheadAttention does."""
    layers: dict[Projection, list[Projection]] = {}
    for each in group:
        first = next((other for other in layers if _have_one_matrix(each, other)), each)
        layers.setdefault(first, []).append(each)
    if len(layers) == 1:
        return
    names = [first.stored_name for first in layers]
    unnamed = [at for at, name in enumerate(names) if is_made_up(name) or names.count(name) > 1]
    for number, at in enumerate(unnamed):
        names[at] = path if len(unnamed) == 1 and path not in names else f"{path}.matrix_{number}"
    for name, calls in zip(names, layers.values(), strict=True):
        for each in calls:
            each.path = name


def _have_one_matrix(a: Projection, b: Projection) -> bool:
    if (a.inputs, a.outputs) != (b.inputs, b.outputs):
        return False
    if (a.weight, a.is_transposed) == (b.weight, b.is_transposed):
        return True
    try:
        first, second = (
            matrix_of(p.weight).T if p.is_transposed else matrix_of(p.weight) for p in (a, b)
        )
    except ModelError:
        return False
    return np.array_equal(first, second)


def _projections(model: ir.Model) -> Iterator[Projection]:
    constants, terms = constant_values(model.graph), infer_terms(model)
    for node in model.graph.all_nodes():
        facts = traits(node)
        if (facts.contracts or facts.attends) and not facts.convolves and len(node.inputs) > 1:
            x, weight = node.inputs[:2]
            is_layer = weight in constants and x not in constants and {x, weight} <= terms.keys()
            if is_layer and (found := _projection(node, terms)):
                yield found


def _projection(node: ir.Node, terms: Mapping[ir.Value, Term]) -> Projection | None:
    (x, weight, *_), y, given = node.inputs, node.outputs[0], node.attributes
    assert x is not None
    assert weight is not None
    is_transposed = bool(given.get_int("transB")) and "K" not in given
    shape = (given.get_int("K"), given.get_int("N")) if "K" in given else terms[weight].type.shape
    sizes = [size for size in shape or () if isinstance(size, int)]
    is_unusual = any(given.get_int(n) for n in ("transA", "transBatchA")) or "equation" in given
    if len(sizes) != 2 or len(shape or ()) != 2 or is_unusual:
        return None
    inputs, outputs = sizes[::-1] if is_transposed else sizes
    if traits(node).attends or traits(node).approximated or "activation" in given:
        found, rounding = Projection(node, inputs, outputs, None, is_transposed), x.producer()
        is_dynamic = found.is_integer_attention and rounding and traits(rounding).dynamic_scale
        return found if is_dynamic or terms[weight].type.is_float else None
    if not terms[x].type.is_float:
        if not (rounding := x.producer()) or not traits(rounding).dynamic_scale:
            return None
        x = rounding.inputs[0]
        # Sums of integers are cast, and then scaled.
        for _ in range(0 if terms[y].type.is_float else 2):
            if len(y.uses()) != 1:
                return None
            y = y.consumers()[0].outputs[0]
    assert x is not None
    return Projection(node, inputs, outputs, (_unsmoothed(x), y), is_transposed)


def _unsmoothed(x: ir.Value) -> ir.Value:
    """`quantize` may shift, scale and round a layer's input. Adapters are for the original."""
    while is_inside_rewrite(x) and (node := x.producer()) and node.inputs and node.inputs[0]:
        facts = traits(node)
        if not (facts.elementwise or facts.quantizes or facts.quantized_inputs):
            break
        x = node.inputs[0]
    return x
