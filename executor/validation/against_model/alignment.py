"""Pairs the tensors of two models, by name and by structure."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from interchange.errors import InputError, listing
from interchange.graph.constants import is_constant_node, is_fed, is_stored, stored_tensor
from interchange.graph.flow import bodies
from interchange.graph.queries import node_attributes
from interchange.operators import traits
from interchange.tensors import to_array

# A weight of this size is no coincidence: the nodes that read it are the same layer.
_TELLING_SIZE = 32


class Alignment:
    """`pairs` maps values of the second model to the values of the first that they stand for."""

    def __init__(self, first: PreparedModel, second: PreparedModel) -> None:
        self.first, self.second = first, second
        self.fingerprint = cache(_fingerprint)
        self.pairs: dict[ir.Value, ir.Value] = {}
        self._taken: set[ir.Value] = set()
        a, b = first.model.graph, second.model.graph
        fed, given = (list(filter(is_fed, graph.inputs)) for graph in (b, a))
        self.inputs = _match_ports(fed, given, "inputs", partial=False)
        self.outputs = _match_ports(b.outputs, a.outputs, "outputs", partial=True)
        for mine, theirs in (*self.inputs.items(), *self.outputs.items()):
            self._pair(mine, theirs)
        self._by_name()
        self._by_weights()
        count = 0
        while count != (count := len(self.pairs)):
            self._forwards()
            self._backwards()

    def computed(self) -> dict[ir.Value, ir.Value]:
        """The pairs that nodes compute on both sides."""
        return {b: a for b, a in self.pairs.items() if b.producer() and a.producer()}

    def is_wired_alike(self, value: ir.Value) -> bool:
        """Whether the nodes that compute a pair read the same pairs, whatever they do with them."""
        mine, theirs = value.producer(), self.pairs[value].producer()
        if mine is None or theirs is None:
            return False
        read = {self.pairs.get(source) for source in variables(mine)}
        return read == set(variables(theirs))

    def is_same_node(self, value: ir.Value) -> bool:
        """Whether a pair's nodes have one name and operator, as a node that a rewrite kept has."""
        nodes = value.producer(), self.pairs[value].producer()
        mine, theirs = ((node.name, node.op_type) if node and node.name else None for node in nodes)
        return mine is not None and mine == theirs

    def is_one_to_one(self) -> bool:
        """Whether the models have the same nodes in the same wiring, up to what each node does."""
        mine, theirs = (list(_working(prepared)) for prepared in (self.second, self.first))
        outputs = (next(filter(self.pairs.__contains__, node.outputs), None) for node in mine)
        return len(mine) == len(theirs) and all(v and self.is_wired_alike(v) for v in outputs)

    def _pair(self, mine: ir.Value | None, theirs: ir.Value | None) -> None:
        if mine is None or theirs is None or not mine.name or not theirs.name:
            return
        if mine in self.pairs or theirs in self._taken or _is_weight(mine) or _is_weight(theirs):
            return
        self.pairs[mine] = theirs
        self._taken.add(theirs)
        owners = mine.producer(), theirs.producer()
        if owners[0] and owners[1]:
            for name, body in bodies(owners[0]).items():
                if other := bodies(owners[1]).get(name):
                    for ports in (body.inputs, other.inputs), (body.outputs, other.outputs):
                        self._pair_all(*ports)

    def _pair_all(self, mine: Sequence[ir.Value | None], theirs: Sequence[ir.Value | None]) -> None:
        for pair in zip(mine, theirs, strict=True) if len(mine) == len(theirs) else ():
            self._pair(*pair)

    def _by_name(self) -> None:
        def named(prepared: PreparedModel) -> dict[object, ir.Value]:
            # Two branches may use one name. What their If is called does not matter.
            graph = prepared.model.graph
            return {(path, v.name): v for path, node in _paths(graph, ()) for v in node.outputs}

        theirs = named(self.first)
        for key, value in named(self.second).items():
            match = theirs.get(key)
            self._pair(value, match and _before_dropped_clamp(value, match))

    def _by_weights(self) -> None:
        def readers(
            prepared: PreparedModel, done: Iterable[ir.Value]
        ) -> dict[object, list[ir.Node]]:
            found: dict[object, list[ir.Node]] = defaultdict(list)
            paired = set(done)
            for node in (node for node in _working(prepared) if paired.isdisjoint(node.outputs)):
                tensors = map(stored_tensor, node.inputs)
                if any(tensor is not None and tensor.size >= _TELLING_SIZE for tensor in tensors):
                    found[node.op_type, tuple(map(self.fingerprint, node.inputs))].append(node)
            return found

        if mine := readers(self.second, self.pairs):
            theirs = readers(self.first, self._taken)
            for key, nodes in mine.items():
                if len(nodes) == len(theirs.get(key, ())) == 1:
                    self._pair_all(nodes[0].outputs, theirs[key][0].outputs)

    def _forwards(self) -> None:
        """Pairs nodes that do the same to the same tensors."""
        for node in _working(self.second):
            read = [self.pairs.get(value) for value in variables(node)]
            if not read or read[0] is None or not all(read) or node.outputs[0] in self.pairs:
                continue
            arrange = set if traits(node).commutative else list
            candidates = [
                user
                for user in dict.fromkeys(use.node for use in read[0].uses())
                if user.op_type == node.op_type
                and user.outputs[0] not in self._taken
                and arrange(variables(user)) == arrange(read)
                and not _looks_up_codes(node, user)
            ]
            if candidates:
                match = max(candidates, key=lambda user: self._likeness(node, user))
                self._pair_all(node.outputs, match.outputs)

    def _likeness(self, mine: ir.Node, theirs: ir.Node) -> tuple[bool, ...]:
        weights = (list(map(self.fingerprint, node.inputs)) for node in (mine, theirs))
        same_settings = settings(self.second, mine) == settings(self.first, theirs)
        return next(weights) == next(weights), same_settings

    def _backwards(self) -> None:
        """Pairs what paired nodes read, which gets past a node that was changed."""
        for node in reversed(list(_working(self.second))):
            match = theirs.producer() if (theirs := self.pairs.get(node.outputs[0])) else None
            if match is not None and match.op_type == node.op_type:
                mine = [v for v in variables(node) if v not in self.pairs]
                self._pair_all(mine, [v for v in variables(match) if v not in self._taken])


def variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and not is_stored(value)]


def settings(prepared: PreparedModel, node: ir.Node) -> dict[str, str]:
    """A node's attributes as text, with the defaults of those that it leaves out."""
    attributes = node_attributes(node, prepared.model.opset_imports).items()
    return {name: _spelled(value) for name, value in attributes if name not in bodies(node)}


def _spelled(value: Any) -> str:
    if isinstance(value, np.ndarray):  # Its own text leaves out the middle of a long one.
        return str(value.tolist())
    return str(np.float32(value) if isinstance(value, float) else value)


def _fingerprint(value: ir.Value | None) -> bytes | None:
    """A digest of a stored value's content."""
    if (tensor := stored_tensor(value)) is None:
        return None
    is_text = tensor.dtype == ir.DataType.STRING
    content = repr(to_array(tensor).ravel().tolist()).encode() if is_text else tensor.tobytes()
    return hashlib.blake2b(content, digest_size=16).digest()


def _paths(graph: ir.Graph, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], ir.Node]]:
    """Each node, with the names of the attributes that hold the bodies around it."""
    for node in graph:
        for name, body in bodies(node).items():
            yield from _paths(body, (*path, name))
        yield path, node


def _match_ports(
    mine: Sequence[ir.Value], theirs: Sequence[ir.Value], noun: str, *, partial: bool
) -> dict[ir.Value, ir.Value]:
    """Pairs by name, and what is left over in order."""
    by_name = {value.name: value for value in theirs}
    pairs = {value: by_name[value.name] for value in mine if value.name in by_name}
    spare = [value for value in mine if value not in pairs]
    free = [value for value in theirs if value not in pairs.values()]
    if len(spare) == len(free):
        return pairs | dict(zip(spare, free, strict=True))
    if pairs and (partial or not spare):
        return pairs
    first, second = (listing(value.name or "" for value in side) for side in (theirs, mine))
    raise InputError(f"The models' {noun} do not match: one has {first}, and the other {second}.")


def _before_dropped_clamp(mine: ir.Value, theirs: ir.Value) -> ir.Value | None:
    """A quantiser lets QuantizeLinear do a clamp's work, and gives its name to the node before."""
    node, clamp = mine.producer(), theirs.producer()
    is_clamp = traits(clamp).elementwise and traits(clamp).orders
    source = clamp.inputs[0] if clamp and is_clamp else None
    earlier = source.producer() if source else None
    readers = [traits(use.node) for use in mine.uses()]
    is_quantized = readers and all(r.quantizes and not r.dynamic_scale for r in readers)
    is_dropped = is_quantized and node and earlier and node.op_type == earlier.op_type
    return source if is_dropped else theirs


def _looks_up_codes(mine: ir.Node, theirs: ir.Node) -> bool:
    """Rows of a quantised table stand for the float ones only once they are dequantised."""
    tables = (node.inputs[0] for node in (mine, theirs) if traits(node).indices)
    types = [table.dtype for table in tables if table and table.dtype]
    return [dtype.is_integer() for dtype in types] == [True, False]


def _working(prepared: PreparedModel) -> Iterable[ir.Node]:
    return (node for node in prepared.scopes if not is_constant_node(node))


def _is_weight(value: ir.Value) -> bool:
    """A Constant node that gives a graph's result has no reader to be checked through."""
    return is_stored(value) and not (value.producer() and value.is_graph_output())
