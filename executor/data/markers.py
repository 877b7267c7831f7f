"""Fills in the lengths, masks and positions beside a sequence, and tests a guessed polarity."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from executor.ports import Port
from executor.session import Session
from interchange.errors import ExecutionError, InputError
from interchange.signatures import Meaning, Polarity, Role, Signature
from interchange.signatures.facts import remedy
from interchange.tensors import Array

Feeds = Mapping[str, Any]
_PADDING_OR_PAST = (Role.MASK, Role.LENGTHS, Role.CACHE)


def filled(port: Port, meaning: Meaning, lengths: Array, width: int, *, start: int = 0) -> Array:
    """The value of a marker, for rows of these lengths that are padded to `width`.

    `start` tokens have gone before: positions go on from there, and a mask covers them too.
    """
    is_lengths = meaning.role is Role.LENGTHS
    rank = len(port.shape) if port.shape is not None else 2 - is_lengths
    if is_lengths:
        return lengths.reshape([-1, 1][:rank]).astype(port.dtype)
    if meaning.polarity:
        values = meaning.polarity.mask(np.arange(-start, width) < lengths[:, None])
    else:
        steps = np.arange(start, start + width) * (meaning.role is Role.POSITIONS)
        values = np.tile(steps, (len(lengths), 1))
    values = values[0] if rank == 1 else values.T if meaning.time_axis == 0 else values
    return np.ascontiguousarray(values, port.dtype)


def with_markers(session: Session, feeds: Feeds, rate: int | None = None) -> dict[str, Any]:
    """The feeds, with the rate of their audio, and markers which say that no row is padded."""
    missing = [port for port in session.inputs if port.is_required and port.name not in feeds]
    if not missing or not feeds:
        return dict(feeds)
    signature = session.signature
    added: dict[str, Any] = {
        p.name: rate for p in missing if rate and signature[p.name].role is Role.RATE
    }
    sizes = {
        (1 if meaning.batch_axis is None else shape[meaning.batch_axis], shape[meaning.time_axis])
        for name, x in feeds.items()
        if (meaning := signature[name]).role in (Role.SIGNAL, Role.IDS)
        and meaning.time_axis is not None
        and len(shape := np.shape(x)) == len(meaning.shape or ())
    }
    # A mask or lengths that were given say that there is padding, and a cache that there is a past.
    is_whole = all(signature[name].role not in _PADDING_OR_PAST for name in feeds)
    if len(sizes) == 1 and is_whole:
        ((rows, steps),) = sizes
        markers = (port for port in missing if signature[port.name].is_marker)
        added |= {
            p.name: filled(p, signature[p.name], np.full(rows, steps), steps) for p in markers
        }
    whole = {**feeds, **added}
    if added and all(port.name in whole for port in missing):
        check_polarity(signature, whole, session.run)
    return whole


def noise(rng: np.random.Generator, like: Array) -> Array:
    """Other values that the same input is sure to take."""
    if "float" in like.dtype.name:
        return rng.uniform(-1, 1, like.shape).astype(like.dtype)
    if like.dtype.kind in "iu":
        return rng.integers(0, max(like.max(initial=0), 1) + 1, like.shape).astype(like.dtype)
    return like


def check_polarity(signature: Signature, feeds: Feeds, run: Callable[[Feeds], Feeds]) -> None:
    """Raises if a mask of which only the name is known hides more the other way round."""
    for name in feeds:
        mask = signature[name]
        if mask.polarity and mask.is_marker and mask.fact("polarity").evidence.is_guess:
            other = Polarity.PADDING if mask.polarity is Polarity.KEEP else Polarity.KEEP
            with suppress(ExecutionError):  # Then this is no mask for padding.
                guessed = _leak(signature, mask, mask.polarity, feeds, run)
                if guessed and _leak(signature, mask, other, feeds, run) < guessed:
                    raise InputError(
                        f"By its name the mask {name!r} has the polarity {mask.polarity}, but a "
                        "trial shows that it hides more the other way round. Say which holds, as "
                        f"with {remedy(name, 'polarity', other.value)}."
                    )


def _leak(
    signature: Signature,
    mask: Meaning,
    polarity: Polarity,
    feeds: Feeds,
    run: Callable[[Feeds], Feeds],
) -> int:
    """How many elements of the results change with the data that is marked as padding."""
    given, time = np.asarray(feeds[mask.name]), mask.time_axis or 0
    steps, rng, count = given.shape[time], np.random.default_rng(0), 0
    data = {
        name: axis
        for name, x in feeds.items()
        if signature[name].role in (Role.SIGNAL, Role.IDS)
        and (axis := _time_axis(signature[name], np.shape(x), steps)) is not None
    }
    # Only padding at the front shows in a causal model. Halves of one size keep it fair to a model
    # that merely counts the ones.
    front = np.arange(steps) < steps / 2
    for is_real in (front, ~front)[: 2 - steps % 2] if steps > 1 and data else ():
        values = along(polarity.mask(is_real), time, given.ndim)
        before = {**feeds, mask.name: np.broadcast_to(values, given.shape).astype(given.dtype)}
        after = dict(before)
        for name, axis in data.items():
            x = before[name] = noise(rng, np.asarray(feeds[name]))
            other = x == 0 if x.dtype.kind in "iu" else noise(rng, x)
            after[name] = np.where(along(is_real, axis, x.ndim), x, other.astype(x.dtype))
        for a, b in zip(run(before).values(), run(after).values(), strict=True):
            if isinstance(a, np.ndarray) and a.shape == b.shape:
                count += int(np.count_nonzero((a != b) & (a == a)))
    return count


def _time_axis(meaning: Meaning, shape: tuple[int, ...], steps: int) -> int | None:
    axes = (meaning.time_axis, *(a for a in range(len(shape)) if a != meaning.batch_axis))
    return next((a for a in axes if a is not None and shape[a:][:1] == (steps,)), None)


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to lie along one axis of a tensor."""
    return values.reshape([-1 if a == axis else 1 for a in range(rank)])
