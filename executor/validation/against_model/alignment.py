"""Pairs the tensors of two models, by name and by structure."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import onnx_ir as ir

from executor.validation.graphs.flow import bodies
from executor.validation.graphs.subject import Subject
from interchange.errors import InputError, listing
from interchange.graphs import node_label
from interchange.tensors import Array, to_array

_COMMUTATIVE = ("Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum")
# A weight of this size is no coincidence: the nodes that read it are the same layer.
_TELLING_SIZE = 32


class Alignment:
    """`pairs` maps values of the second model to the values of the first that they stand for."""

    def __init__(self, first: Subject, second: Subject) -> None:
        self._first, self._second = first, second
        self._fingerprint = cache(_fingerprint)
        self.pairs: dict[ir.Value, ir.Value] = {}
        self._taken: set[ir.Value] = set()
        a, b = first.model.graph, second.model.graph
        fed, given = ([v for v in graph.inputs if not v.is_initializer()] for graph in (b, a))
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
        read = {self.pairs.get(source) for source in _variables(mine)}
        return read == set(_variables(theirs))

    def is_read_alike(self, value: ir.Value) -> bool:
        """Whether every node that reads a value is unchanged from the first model."""
        results = [use.node.outputs[0] for use in value.uses()]
        return bool(results) and all(v in self.pairs and not self.changes(v) for v in results)

    def is_one_to_one(self) -> bool:
        """Whether the models have the same nodes in the same wiring, up to what each node does."""
        mine, theirs = (list(_working(subject)) for subject in (self._second, self._first))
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
        def named(subject: Subject) -> dict[tuple[str, str | None], ir.Value]:
            # Two branches may use one name. What their If is called does not matter.
            return {
                (
                    "/".join(part.rpartition(".")[2] for part in scope.split("/") if "." in part),
                    v.name,
                ): v
                for node, scope in subject.scopes.items()
                for v in node.outputs
            }

        theirs = named(self._first)
        for key, value in named(self._second).items():
            self._pair(value, theirs.get(key))

    def _by_weights(self) -> None:
        def readers(subject: Subject, done: Iterable[ir.Value]) -> dict[object, list[ir.Node]]:
            found: dict[object, list[ir.Node]] = defaultdict(list)
            paired = set(done)
            for node in (node for node in _working(subject) if paired.isdisjoint(node.outputs)):
                tensors = (ir.convenience.get_const_tensor(v) for v in node.inputs if v is not None)
                if any(tensor is not None and tensor.size >= _TELLING_SIZE for tensor in tensors):
                    found[node.op_type, tuple(map(self._fingerprint, node.inputs))].append(node)
            return found

        if mine := readers(self._second, self.pairs):
            theirs = readers(self._first, self._taken)
            for key, nodes in mine.items():
                if len(nodes) == len(theirs.get(key, ())) == 1:
                    self._pair_all(nodes[0].outputs, theirs[key][0].outputs)

    def _forwards(self) -> None:
        """Pairs nodes that do the same to the same tensors."""
        for node in _working(self._second):
            read = [self.pairs.get(value) for value in _variables(node)]
            if not read or read[0] is None or not all(read) or node.outputs[0] in self.pairs:
                continue
            arrange = set if node.op_type in _COMMUTATIVE else list
            candidates = [
                user
                for user in dict.fromkeys(use.node for use in read[0].uses())
                if user.op_type == node.op_type
                and user.outputs[0] not in self._taken
                and arrange(_variables(user)) == arrange(read)
            ]
            if candidates:
                twin = max(candidates, key=lambda user: self._likeness(node, user))
                self._pair_all(node.outputs, twin.outputs)

    def _likeness(self, mine: ir.Node, theirs: ir.Node) -> tuple[bool, ...]:
        weights = (list(map(self._fingerprint, node.inputs)) for node in (mine, theirs))
        return next(weights) == next(weights), _settings(mine) == _settings(theirs)

    def _backwards(self) -> None:
        """Pairs what paired nodes read, which gets past a node that was changed."""
        for node in reversed(list(_working(self._second))):
            twin = theirs.producer() if (theirs := self.pairs.get(node.outputs[0])) else None
            if twin is not None and twin.op_type == node.op_type:
                mine = [v for v in _variables(node) if v not in self.pairs]
                self._pair_all(mine, [v for v in _variables(twin) if v not in self._taken])

    def weights(self, value: ir.Value) -> Iterator[tuple[str, Array, Array]]:
        """The stored inputs of the nodes that compute a pair: each one's name, and both arrays."""
        mine, theirs = value.producer(), self.pairs[value].producer()
        # Another operator or setting calls for other weights, as a Mul for a Div does.
        if not mine or not theirs or _operation(mine) != _operation(theirs):
            return
        for b, a in zip(mine.inputs, theirs.inputs, strict=False):
            new, old = (None if v is None else ir.convenience.get_const_tensor(v) for v in (b, a))
            if b is not None and new is not None and old is not None:
                yield b.name or "", to_array(new), to_array(old)

    def changes(self, value: ir.Value) -> list[str]:
        """How the node that computes a pair differs between the models, in words."""
        mine, theirs = value.producer(), self.pairs[value].producer()
        if mine is None or theirs is None:
            return []
        if not self.is_wired_alike(value):
            return [f"it stands for {node_label(theirs)} ({theirs.op_type}), computed otherwise"]
        if mine.op_type != theirs.op_type:
            return [f"the operator was {theirs.op_type}"]
        new, old = _settings(mine), _settings(theirs)
        found = [
            f"{name} was {old.get(name, 'not set')} and is {new.get(name, 'not set')}"
            for name in sorted(new.keys() | old.keys())
            if new.get(name) != old.get(name)
        ]
        for b, a in zip(mine.inputs, theirs.inputs, strict=False):
            if b is not None and self._fingerprint(b) != self._fingerprint(a):
                found.append(f"the weight {b.name!r} is another")
        read = [self.pairs.get(source) for source in _variables(mine)]
        if mine.op_type not in _COMMUTATIVE and read != _variables(theirs):
            found.append("its inputs are in another order")
        return found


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


def _working(subject: Subject) -> Iterable[ir.Node]:
    return (node for node in subject.scopes if node.op_type != "Constant")


def _variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and not _is_stored(value)]


def _is_stored(value: ir.Value) -> bool:
    node = value.producer()
    return value.is_initializer() or (node is not None and node.op_type == "Constant")


def _is_weight(value: ir.Value) -> bool:
    """A Constant node that gives a graph's result has no reader to be judged through."""
    return _is_stored(value) and not (value.producer() and value.is_graph_output())


def _settings(node: ir.Node) -> dict[str, str]:
    attributes = node.attributes.items()
    return {name: str(a.value) for name, a in attributes if a.type != ir.AttributeType.GRAPH}


def _operation(node: ir.Node) -> tuple[str, dict[str, str]]:
    return node.op_type, _settings(node)


def _fingerprint(value: ir.Value | None) -> bytes | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.dtype == ir.DataType.STRING:
        return None
    return hashlib.blake2b(tensor.tobytes(), digest_size=16).digest()
