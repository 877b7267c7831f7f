"""The tensors that a model stores, as initializers or in any form of Constant node."""

from collections.abc import Iterator
from math import inf

import onnx_ir as ir

from interchange.operators.schemas import attribute_value, constant_array
from interchange.tensors import Array, to_array, to_tensor


def is_constant_node(node: ir.Node | None) -> bool:
    return node is not None and node.op_type == "Constant" and not node.domain


def is_stored(value: ir.Value) -> bool:
    return value.is_initializer() or is_constant_node(value.producer())


def is_fed(value: ir.Value) -> bool:
    """Whether a value is an input that has no default."""
    return value.is_graph_input() and not value.is_initializer()


def stored_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """The initializers of one graph, then the results of its Constant nodes."""
    yield from graph.initializers.values()
    yield from (value for node in graph if is_constant_node(node) for value in node.outputs)


def stored_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """What the file holds for a value, be it only an input's default. No data is read."""
    if value is None:
        return None
    if (node := value.producer()) is None:
        return value.const_value
    if not is_constant_node(node) or len(node.attributes) != 1:
        return None
    ((name, attribute),) = node.attributes.items()
    if attribute.is_ref():  # Each call of the enclosing function gives its own.
        return None
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.as_tensor()
    return to_tensor(constant_array({name: attribute_value(attribute)}))


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor that a value holds in every run. A default is none, since a feed replaces it."""
    return None if value is None or value.is_graph_input() else stored_tensor(value)


def constant(value: ir.Value | None, most: float = inf) -> Array | None:
    """`constant_tensor` as a read-only array, unless it has more than `most` elements."""
    tensor = constant_tensor(value)
    return None if tensor is None or tensor.size > most else to_array(tensor)
