"""How a node of the second model differs from its match, told from the graphs alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from executor.validation.against_model.alignment import Alignment, settings, variables
from executor.validation.numerics.casting import measure_across_types
from executor.validation.numerics.tolerance import Tolerance
from interchange.graph.constants import is_stored, stored_tensor
from interchange.graph.queries import node_label
from interchange.operators import traits
from interchange.operators.schemas import attribute_value, find_schema
from interchange.tensors import Array, describe_tensor, to_array

_LONGEST_SETTING = 60


class Change(NamedTuple):
    text: str
    alters_results: bool = False
    """It is sure to, on some input. Other changes may be a new way to say the same."""


def changes(alignment: Alignment, value: ir.Value) -> list[str]:
    """How the node that computes a pair differs between the models, in words."""
    mine, theirs = value.producer(), alignment.pairs[value].producer()
    if mine is None or theirs is None:
        return []
    if not alignment.is_wired_alike(value):
        return [f"it stands for {node_label(theirs)} ({theirs.op_type}), computed otherwise"]
    if mine.op_type != theirs.op_type:
        return [f"the operator was {theirs.op_type}"]
    found = list(_changed_settings(alignment, mine, theirs).values())
    for new, old in _operands(mine, theirs):
        if new is not None and alignment.fingerprint(new) != alignment.fingerprint(old):
            found.append(f"the weight {new.name!r} is another")
    read = [alignment.pairs.get(source) for source in variables(mine)]
    if not traits(mine).commutative and read != variables(theirs):
        found.append("its inputs are in another order")
    return found


def unread_changes(alignment: Alignment, value: ir.Value, tolerance: Tolerance) -> Iterator[Change]:
    """For a pair that is wired alike and never differed: the changes that are beyond rounding."""
    mine, theirs = value.producer(), alignment.pairs[value].producer()
    assert mine is not None and theirs is not None  # noqa: PT018
    # Another operator or setting calls for other weights, as a Mul for a Div does.
    if mine.op_type != theirs.op_type:
        yield Change(f"the operator was {theirs.op_type}")
    elif changed := _changed_settings(alignment, mine, theirs):
        (name, *others) = changed
        new, old = (_table(node, name) for node in (mine, theirs))
        # Tables that change together may hold the same entries in another order.
        if others or new is None or old is None:
            yield Change("; ".join(changed.values()))
        elif change := _between(f"the table {name!r}", new, old, tolerance):
            yield change
    else:
        opset = alignment.second.model.opset_imports.get(mine.domain, 1)
        schema = find_schema(mine.domain, mine.op_type, opset)
        for index, (weight, match) in enumerate(_operands(mine, theirs)):
            stored = [to_array(t) for t in map(stored_tensor, (weight, match)) if t is not None]
            if weight is None or len(stored) < 2:
                continue
            if change := _between(f"the weight {weight.name!r}", stored[0], stored[1], tolerance):
                yield Change(change.text) if _is_positional(schema, index) else change


def _changed_settings(alignment: Alignment, mine: ir.Node, theirs: ir.Node) -> dict[str, str]:
    new, old = settings(alignment.second, mine), settings(alignment.first, theirs)
    return {
        name: f"{name} was {_shown(old.get(name))} and is {_shown(new.get(name))}"
        for name in sorted(new.keys() | old.keys())
        if new.get(name) != old.get(name)
    }


def _shown(setting: str | None) -> str:
    if setting is None:
        return "not set"
    return setting if len(setting) <= _LONGEST_SETTING else f"{setting[:_LONGEST_SETTING]}..."


def _operands(mine: ir.Node, theirs: ir.Node) -> Iterator[tuple[ir.Value | None, ...]]:
    """The inputs of two nodes of one operator that have the same part to play."""
    sides = [list(node.inputs) for node in (mine, theirs)]
    for inputs in sides if traits(mine).commutative else ():
        inputs.sort(key=lambda value: value is not None and is_stored(value))
    return zip(*sides, strict=False)


def _table(node: ir.Node, name: str) -> Array | None:
    """The operators of classical machine learning keep their weights in attributes."""
    if node.domain != "ai.onnx.ml" or name not in node.attributes:
        return None
    value = attribute_value(node.attributes[name])
    if isinstance(value, tuple):
        is_text = node.attributes[name].type == ir.AttributeType.STRINGS
        return np.array(value, object if is_text else None)
    return value if isinstance(value, np.ndarray) else None


def _between(label: str, new: Array, old: Array, tolerance: Tolerance) -> Change | None:
    is_reshaped = new.shape != old.shape
    if new.size == old.size or 1 in (new.size, old.size):
        flat = np.broadcast_arrays(new.ravel(), old.ravel()) if is_reshaped else (new, old)
        if (deviation := measure_across_types(flat[0], flat[1], tolerance)).agrees:
            return None
        if not is_reshaped:
            return Change(f"{label} {deviation.problem}", alters_results=True)
    before, after = (describe_tensor(x.dtype, x.shape) for x in (old, new))
    return Change(f"{label} was {before} and is {after}")


def _is_positional(schema: onnx.defs.OpSchema | None, index: int) -> bool:
    """Whether an input is a shape, an axis or an index, for which -1 may stand."""
    if schema is None:
        return False
    types = schema.inputs[min(index, len(schema.inputs) - 1)].types
    return set(types) <= {"tensor(int32)", "tensor(int64)"}
