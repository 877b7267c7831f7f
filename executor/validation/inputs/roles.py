"""What each input of a model stands for, told from the nodes that read it and from its name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from executor.runtimes.quirks import RECURRENT
from interchange.graph.flow import bodies
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.tensors import Array, to_array


class Kind(Enum):
    PLAIN = auto()
    POSITIVE = auto()
    UNIT = auto()
    """Between -1 and 1."""
    INDEX = auto()
    POSITIONS = auto()
    MASK = auto()
    LENGTHS = auto()
    COUNT = auto()
    RATE = auto()


@dataclass(frozen=True)
class Role:
    kind: Kind
    bound: int | None = None
    """The size of the smallest table that the input indexes."""
    choices: tuple[float, ...] = ()
    """Values on both sides of the conditions that If nodes put to the input."""


Use = tuple[ir.Node, int]

_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
_NEEDS_POSITIVE = {
    ("Log", 0),
    ("Sqrt", 0),
    ("Reciprocal", 0),
    ("Div", 1),
    ("BatchNormalization", 4),
}
_TAKES_LENGTHS = {("ReverseSequence", 1), *((op_type, 4) for op_type in RECURRENT)}
_MASKING = ("And", "Equal", "Mul", "Not", "Sub", "Where")


def find_roles(graph: ir.Graph) -> dict[str, Role]:
    uses = {value: list(_uses(value, set())) for value in graph.inputs}
    bounds = {
        value: min(filter(None, map(_table_size, found)), default=None)
        for value, found in uses.items()
    }
    id_shapes = {declared_shape(value) for value in uses if bounds[value]}
    return {
        value.name or "": Role(
            _kind(value, found, bounds[value], declared_shape(value) in id_shapes),
            bounds[value],
            tuple(dict.fromkeys(choice for use in found for choice in _choices(use))),
        )
        for value, found in uses.items()
    }


def _kind(value: ir.Value, uses: list[Use], bound: int | None, shaped_as_ids: bool) -> Kind:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", value.name or "").lower()
    words = set(re.split(r"[^a-z]+", name))
    slots = {(node.op_type, index) for node, index in uses}
    shape = declared_shape(value)
    rank = 1 if shape is None else len(shape)
    if words & {"mask", "masks"} and "grad" not in words and rank:
        return Kind.MASK
    if value.dtype is None or value.dtype.is_floating_point():
        is_setting = words & {"scale", "scales", "speed", "temperature"} and rank < 2
        if is_setting or slots & _NEEDS_POSITIVE:
            return Kind.POSITIVE
        return Kind.UNIT if slots & {("Acos", 0), ("Asin", 0), ("Atanh", 0)} else Kind.PLAIN
    if rank < 3 and value.dtype != ir.DataType.BOOL and _is_lengths(uses, words, rank):
        return Kind.LENGTHS
    if words & {"position", "positions"} and rank:
        return Kind.POSITIONS
    if bound or slots & {("Gather", 1), ("GatherElements", 1), ("GatherND", 1), ("ScatterND", 1)}:
        return Kind.INDEX
    if rank == 2 and shaped_as_ids and any(op_type in _MASKING for op_type, _ in slots):
        return Kind.MASK
    if words & {"sr", "rate", "samplerate"}:
        return Kind.RATE
    counting = {("Loop", 0), ("TopK", 1), ("Range", 1), ("Tile", 1), ("ConstantOfShape", 0)}
    return Kind.COUNT if slots & counting else Kind.PLAIN


def _is_lengths(uses: list[Use], words: set[str], rank: int) -> bool:
    for node, index in uses:
        if (node.op_type, index) in _TAKES_LENGTHS:
            return True
        if node.op_type in _COMPARING[1:] and rank == 1:
            other = _source(node.inputs[1 - index])
            if other and (producer := other.producer()) and producer.op_type == "Range":
                return True
    return bool(words & {"len", "lens", "length", "lengths", "seqlen", "seqlens"})


def _uses(value: ir.Value, seen: set[ir.Value]) -> Iterator[Use]:
    """The nodes that read a value's elements, however these were moved or cast on the way."""
    seen.add(value)
    for node, index in value.uses():
        yield node, index
        following: list[ir.Value] = []
        if index in traits(node).moves or node.op_type == "Where":
            following = list(node.outputs)
        elif node.op_type in ("Loop", "Scan") and (index or node.op_type == "Scan"):
            following = list(bodies(node)["body"].inputs[index : index + 1])
        for later in following:
            if later not in seen:
                yield from _uses(later, seen)


def _source(value: ir.Value | None) -> ir.Value | None:
    """A value before it was moved or cast."""
    while value is not None and (node := value.producer()) and traits(node).moves == [0]:
        value = node.inputs[0]
    return value


def _constant(value: ir.Value | None) -> Array | None:
    tensor = ir.convenience.get_const_tensor(source) if (source := _source(value)) else None
    return None if tensor is None or tensor.size > 16 else to_array(tensor)


def _size(value: ir.Value | None, axis: int) -> int | None:
    while value is not None:
        tensor = ir.convenience.get_const_tensor(value)
        shape = declared_shape(value) if tensor is None else tensor.shape.numpy()
        if shape and -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int):
            return size
        node = value.producer()
        keeps_shape = node and node.op_type in ("Cast", "DequantizeLinear", "Identity", "Mul")
        value = node.inputs[0] if node and keeps_shape else None
    return None


def _table_size(use: Use) -> int | None:
    node, index = use
    if index == 1 and node.op_type in ("Gather", "GatherElements", "ScatterElements"):
        return _size(node.inputs[0], node.attributes.get_int("axis", 0))
    if index == 1 and node.op_type == "GatherBlockQuantized":
        return _size(node.inputs[0], node.attributes.get_int("gather_axis", 0))
    if index == 1 and node.op_type in _LOSSES:
        return _size(node.inputs[0], 1) or 2
    if index == 0 and node.op_type == "OneHot":
        return None if (depth := _constant(node.inputs[1])) is None else int(depth.item())
    if index < 2 and node.op_type == "EmbedLayerNormalization":
        return _size(node.inputs[2 + 2 * index], 0)
    return None


def _choices(use: Use) -> Iterator[float]:
    node, index = use
    if node.op_type == "If" or (node.op_type in ("And", "Not", "Or") and _decides_a_branch(node)):
        yield from (1, 0)
    elif node.op_type in _COMPARING and _decides_a_branch(node):
        yield from _compared_values(node, index)
    elif node.op_type in ("Abs", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum") and not index:
        # Random draws get past lower thresholds, and show more than a constant does.
        later = (choice for use in _uses(node.outputs[0], set()) for choice in _choices(use))
        yield from (choice for choice in later if abs(choice) > 50)


def _compared_values(node: ir.Node, index: int) -> Iterator[float]:
    """The constant that a comparison tests its input `index` against, and values beside it."""
    constant = _constant(node.inputs[1 - index])
    if constant is not None and constant.size == 1 and constant.dtype.kind in "biuf":
        number = constant.item()
        # A model that singles out 16 kHz audio takes the rest for 8 kHz, and the other way round.
        yield from (number, *{16000: [8000], 8000: [16000]}.get(number, [number + 1, number - 1]))


def _decides_a_branch(node: ir.Node) -> bool:
    logical = ("And", "Not", "Or", "ReduceMax", "ReduceMin")
    users = [use.node for use in node.outputs[0].uses()]
    return any(
        user.op_type == "If"
        or ((traits(user).moves or user.op_type in logical) and _decides_a_branch(user))
        for user in users
    )


def tested_sizes(graph: ir.Graph) -> list[int]:
    """The sizes that If conditions may be testing for."""
    tests = (n for n in graph.all_nodes() if n.op_type in _COMPARING and _decides_a_branch(n))
    numbers = (x for node in tests for index in (0, 1) for x in _compared_values(node, index))
    return list(dict.fromkeys(x for x in numbers if type(x) is int and 0 < x <= 4096))
