"""Checks by trial that a model gives the same in pieces as in one run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from executor.data.markers import noise
from executor.session import Session
from interchange.errors import Error, ModelError
from interchange.graph.queries import node_label
from interchange.operators import traits
from interchange.signatures import Role
from interchange.signatures.axes import free_axes
from interchange.signatures.recognition import Conventions
from interchange.signatures.state import StatePair
from interchange.tensors import Array
from interchange.transforms.streaming.conversion import FRAMES_ALONE

Feeds = Mapping[str, Any]
# Pieces of at least this many samples are tried first, so that a long kernel reaches across.
_LONG_PIECE = 512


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
    # A model with state of its own was written as a step. One result for each frame is then what
    # it means to give, and only its author knows how its masks and positions go with a cache.
    is_step = bool(pairs) and not Conventions(session.model).declared.rewritten
    signature = session.signature
    if is_step and any(signature[name].role in (Role.MASK, Role.POSITIONS) for name in feeds):
        return
    pieces = _joinable(session, feeds, state, pairs if is_step else ())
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

    checked = [port.name for port in session.outputs]
    if is_step:
        joined, returned = session.run(runs[2]), {pair.output for pair in pairs}
        checked = [
            n for n in checked if n not in returned and np.shape(joined[n]) != np.shape(carried[n])
        ]
    if not checked or not (outputs := differing(checked)):
        return
    nodes = {value.name: node for node in graph for value in node.outputs if value.name}
    # Integers are mostly sizes, which differ for good reason.
    inner = session.run(runs[0], list(nodes))
    floats = [
        name for name, x in inner.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    ]
    if is_step:  # What lies around a cache differs for good reason, too.
        floats = [n for n in floats if n in outputs or traits(nodes[n]).accumulates]
    node = nodes[(differing(floats) or outputs)[0]]
    remedy = "say that it is meant for such frames with --framed (framed=True)"
    raise ModelError(
        f"The model cannot be streamed: its {node.op_type} {node_label(node)!r} depends on samples "
        f"outside the piece that it is given, so {outputs[0]!r} would differ from that of a whole "
        f"run. Run whole sequences, or {remedy if is_step else FRAMES_ALONE}."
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


def _joinable(
    session: Session, feeds: Feeds, state: Feeds, pairs: Sequence[StatePair]
) -> tuple[Feeds, Feeds, Feeds] | None:
    """Two pieces and their join, along time: the axis that lengthens the first cell's sequence."""
    signature = session.signature
    cell = next((node for node in session.model.graph if traits(node).states), None)
    ports = [port for port in session.inputs if port.name in feeds and port.shape]
    lengths = {port.name for port in ports if signature[port.name].role is Role.LENGTHS}
    series = [port for port in ports if port.name not in lengths]
    lead = next((p for p in series if free_axes(p.shape) and not signature[p.name].is_marker), None)
    if lead is None:
        return None
    meaning, axes = signature[lead.name], free_axes(lead.shape)
    if cell is None:
        rows = [] if pairs else [a for a in axes if a != meaning.known("batch_axis")]
        axes = [meaning.time_axis] if meaning.time_axis in axes else rows

    def steps(piece: Feeds, axis: int) -> int:
        if cell is None or cell.inputs[0] is None:
            session.run({**piece, **state})
            return int(piece[lead.name].shape[axis])
        name = cell.inputs[0].name or ""
        found = session.run({**piece, **state}, [name])[name]
        return int(found.shape[cell.attributes.get_int("layout", 0)])

    # Real data may start with silence, which every model treats alike.
    rng = np.random.default_rng(0)
    for axis, least in product(axes, (_LONG_PIECE, 1)):
        size = feeds[lead.name].shape[axis]
        copies = -(-least // max(size, 1))
        along = [
            port.name
            for port in series
            if axis in free_axes(port.shape) and feeds[port.name].shape[axis] == size
        ]
        first, second, whole = (
            {
                **feeds,
                **{name: np.concatenate([feeds[name]] * count, axis) for name in along},
                **{name: np.full_like(feeds[name], size * count) for name in lengths},
            }
            for count in (copies, copies, 2 * copies)
        )
        for piece in (first, second):
            piece[lead.name] = noise(rng, piece[lead.name])
        whole[lead.name] = np.concatenate([first[lead.name], second[lead.name]], axis)
        with suppress(Error):  # Then this is not the time axis, or the model takes no such length.
            if steps(whole, axis) > steps(first, axis):
                return first, second, whole
    return None
