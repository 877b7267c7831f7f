"""What an input stands for, by the nodes that read it and by its name."""

import re
from collections.abc import Iterable

import onnx_ir as ir

from interchange.graph.constants import is_fed, stored_tensor
from interchange.graph.moves import moves, readers, unmoved
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.signatures.facts import Evidence, Fact, Polarity, Role
from interchange.signatures.masks import read_polarity

_NAMES = {
    Role.MASK: r"^(?!.*_grad).*mask(s|ing)?(_|\b|\d)",
    Role.POSITIONS: r"position",
    Role.SEGMENTS: r"token_type|segment",
    Role.SETTING: r"(^|_)(scales?|speed|temperature)(_|\b)",
    Role.LENGTHS: r"(\b|_|seq)len(s|gths?)?(_|\b|\d)",
    Role.RATE: r"(^|_)(sr|sampl(e|ing)_?rate)$|^rate$",
}


def input_role(value: ir.Value) -> Fact:
    """The role of an input that is no state. A name may refine what the graph shows."""
    shape, named = declared_shape(value), named_role(value)
    if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
        return Fact(Role.SIGNAL, Evidence.DEFAULT)
    uses = list(element_readers(value))
    is_integer = _is_integer(value)
    if is_integer and any(_takes_lengths(node, index, len(shape or "?")) for node, index in uses):
        return Fact(Role.LENGTHS, Evidence.GRAPH)
    if is_integer and any(index in traits(node).indices for node, index in uses):
        # Lengths pick a last step from the data, and a mask picks one of two rows.
        is_refined = named in (Role.POSITIONS, Role.SEGMENTS) or (vocabulary(uses) or 0) <= 2
        return (
            Fact(named, Evidence.NAME) if named and is_refined else Fact(Role.IDS, Evidence.GRAPH)
        )
    if (named is Role.MASK or _lies_beside_data(value)) and (reading := read_polarity(value)):
        # Floats are multiplied and added for many reasons.
        is_float = value.dtype is not None and value.dtype.is_floating_point()
        is_telling = reading.is_attention and reading.polarity is not Polarity.ADDITIVE
        if named is Role.MASK or is_telling or not (is_float or named):
            return Fact(Role.MASK, Evidence.GRAPH)
    if named:
        return Fact(named, Evidence.NAME)
    if is_integer and any(index in traits(node).sizes for node, index in uses):
        return Fact(Role.SHAPE, Evidence.GRAPH)
    return Fact(Role.SIGNAL, Evidence.DEFAULT)


def named_role(value: ir.Value) -> Role | None:
    """The role that a tensor's name suggests, if its type and rank allow that."""
    shape = declared_shape(value)
    rank = 1 if shape is None else len(shape)
    fits = {
        Role.MASK: rank > 0,
        Role.POSITIONS: rank > 0 and _is_integer(value),
        Role.SEGMENTS: rank > 0 and _is_integer(value),
        Role.SETTING: rank < 2,
        Role.LENGTHS: rank < 2 or (shape or ())[1:] == (1,),
        Role.RATE: rank < 2,
    }
    name = _snake_case(value)
    return next((r for r, pattern in _NAMES.items() if fits[r] and re.search(pattern, name)), None)


def mask_polarity(value: ir.Value) -> Fact:
    if reading := read_polarity(value):
        return Fact(reading.polarity, Evidence.GRAPH)
    # PyTorch's `key_padding_mask` is true at the padding, and Hugging Face's masks elsewhere.
    is_padding = re.search(r"pad(ding)?_?mask", name := _snake_case(value)) and "non" not in name
    return Fact(Polarity.PADDING if is_padding else Polarity.KEEP, Evidence.NAME)


def element_readers(value: ir.Value) -> Iterable[tuple[ir.Node, int]]:
    """The nodes that an input's elements reach, moved or chosen but otherwise as they are."""
    return readers(value, lambda node, index: moves(node, index) or index in traits(node).chooses)


def vocabulary(uses: Iterable[tuple[ir.Node, int]]) -> int | None:
    """The size of the smallest table that some readers index, among those of a known size."""
    sizes = []
    for node, index in uses:
        into = traits(node).indices.get(index)
        if into and into.axis is not None and (table := node.inputs[into.table]):
            axis = (
                node.attributes.get_int(into.axis, 0) if isinstance(into.axis, str) else into.axis
            )
            sizes.append(_size(table, axis))
    return min(filter(None, sizes), default=None)


def _size(value: ir.Value | None, axis: int) -> int | None:
    while value is not None:
        tensor = stored_tensor(value)
        shape = declared_shape(value) if tensor is None else tensor.shape.numpy()
        if shape and -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int):
            return size
        facts = traits(node := value.producer())
        keeps_shape = facts.elementwise or (facts.quantized_inputs and not facts.contracts)
        value = node.inputs[0] if node and keeps_shape else None
    return None


def _takes_lengths(node: ir.Node, index: int, rank: int) -> bool:
    """Lengths go to an operator that asks for them, or are compared with a count of the steps."""
    facts = traits(node)
    if facts.compares and not facts.commutative and rank == 1 and (other := node.inputs[1 - index]):
        steps = unmoved(other).producer()
        return steps is not None and steps.op_type == "Range"
    return index in facts.lengths and rank < 3


def _lies_beside_data(value: ir.Value) -> bool:
    """Whether another input is a sequence, of vectors or of ids, with the two axes of this one."""
    shape = declared_shape(value) or ()

    def is_sequence(other: ir.Value) -> bool:
        sizes = declared_shape(other) or ()
        fixed = ({size for size in s[:2] if isinstance(size, int)} for s in (shape, sizes))
        has_steps = len(sizes) == 3 or (len(sizes) == 2 and vocabulary(element_readers(other)))
        return bool(has_steps) and next(fixed) == next(fixed)

    others = (v for v in value.graph.inputs if v is not value and is_fed(v)) if value.graph else ()
    return len(shape) == 2 and any(map(is_sequence, others))


def _is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.is_integer()


def _snake_case(value: ir.Value) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", value.name or "").lower()
