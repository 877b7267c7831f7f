"""Checks by trial that a model whose state we exposed gives the same in pieces as in one run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from executor.data.markers import noise
from executor.session import Session
from interchange.errors import Error, ModelError
from interchange.graph.queries import node_label
from interchange.operators import traits
from interchange.signatures import Role
from interchange.signatures.axes import free_axes
from interchange.signatures.state import StatePair
from interchange.tensors import Array

Feeds = Mapping[str, Any]


def alike(a: Array, b: Array) -> bool:
    """Whether two results differ by no more than another order of arithmetic explains."""
    if a.shape != b.shape or "float" not in a.dtype.name:
        return np.array_equal(a, b)
    share = 1e-4 if a.dtype.itemsize > 2 else 2e-2
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(a).max(where=np.isfinite(a), initial=0)
    return np.allclose(a, b, rtol=0, atol=share * scale, equal_nan=True)


def check_streamable(
    session: Session, pairs: Sequence[StatePair], feeds: Feeds, state: Feeds
) -> None:
    """Raises if two steps on pieces shaped like `feeds` differ from one run on both."""
    graph = session.model.graph
    pieces = _joinable(session, feeds, state)
    if pieces is None:
        return  # The model takes only one length, so there is no longer run to differ from.
    first, second, whole = pieces
    carried = session.run({**first, **state})
    runs = (
        {**first, **state},
        {**second, **{p.input: carried[p.output] for p in pairs}},
        {**whole, **state},
    )

    def differing(names: list[str]) -> list[str]:
        results = [session.run(run, names) for run in runs]
        return [name for name in names if not _continues(*(result[name] for result in results))]

    if not (outputs := differing([port.name for port in session.outputs])):
        return
    nodes = {value.name: node for node in graph for value in node.outputs if value.name}
    # Integers are mostly sizes, which differ for good reason.
    inner = session.run(runs[0], list(nodes))
    floats = [
        name for name, x in inner.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    ]
    node = nodes[(differing(floats) or outputs)[0]]
    raise ModelError(
        f"The model cannot be streamed: its {node.op_type} {node_label(node)!r} depends on samples "
        f"outside the piece that it is given, so {outputs[0]!r} would differ from that of a whole "
        "run. Run whole sequences, or treat each frame alone with --no-state (state={})."
    )


def _continues(first: Any, second: Any, whole: Any) -> bool:
    if not isinstance(whole, np.ndarray):
        return True
    if whole.shape == second.shape:
        return alike(whole, second)
    if whole.ndim == second.ndim + 1:  # A Squeeze took the time axis of a single step.
        joins = (np.stack([first, second], axis) for axis in range(whole.ndim))
        return any(alike(whole, joined) for joined in joins)
    if whole.ndim != second.ndim:
        return False
    axes = [axis for axis, size in enumerate(whole.shape) if size != second.shape[axis]]
    return len(axes) == 1 and alike(whole, np.concatenate([first, second], axes[0]))


def _joinable(session: Session, feeds: Feeds, state: Feeds) -> tuple[Feeds, Feeds, Feeds] | None:
    """Two pieces and their join, along the axis that lengthens the first cell's sequence."""
    signature = session.signature
    cell = next(node for node in session.model.graph if traits(node).states)
    assert cell.inputs[0] is not None
    name, time = cell.inputs[0].name or "", cell.attributes.get_int("layout", 0)
    ports = [port for port in session.inputs if port.name in feeds and port.shape]
    lengths = {port.name for port in ports if signature[port.name].role is Role.LENGTHS}
    series = [port for port in ports if port.name not in lengths]
    lead = next((p for p in series if free_axes(p.shape) and not signature[p.name].is_marker), None)
    if lead is None:
        return None
    # Real data may start with silence, which every model treats alike.
    rng = np.random.default_rng(0)
    first, second = ({**feeds, lead.name: noise(rng, feeds[lead.name])} for _ in range(2))
    steps = session.run({**first, **state}, [name])[name].shape[time]
    for axis in free_axes(lead.shape):
        size = feeds[lead.name].shape[axis]
        full = {key: np.full_like(feeds[key], size) for key in lengths}
        whole = {**first, **{key: 2 * value for key, value in full.items()}}
        for port in series:
            if axis in free_axes(port.shape) and feeds[port.name].shape[axis] == size:
                whole[port.name] = np.concatenate([first[port.name], second[port.name]], axis)
        try:
            if session.run({**whole, **state}, [name])[name].shape[time] > steps:
                return {**first, **full}, {**second, **full}, whole
        except Error:
            continue  # not the time axis
    return None
