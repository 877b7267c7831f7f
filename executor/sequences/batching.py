"""Runs sequences of different lengths in padded batches, with the results of running each alone."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from executor.data.markers import check_polarity
from executor.sequences.causality import alike
from executor.sequences.packing import Packer, Sample
from executor.session import Session
from interchange.arguments import check_integers, typechecked
from interchange.errors import ExecutionError, InputError, listing
from interchange.signatures import Overrides
from interchange.signatures.facts import remedy
from interchange.tensors import Array

# A batch is closed rather than padded by more than this share, unless that is only a few steps.
_PADDING = 0.1
_FEW_STEPS = 8
# What `batched_results` sorts at once: enough batches to find neighbours in length, if they fit.
_POOL_BATCHES = 16
_POOL_BYTES = 2**26
_log = logging.getLogger("onnxloom")


@typechecked
def run_batched(
    session: Session,
    samples: Iterable[Any],
    feeds: Mapping[str, Any] | None = None,
    *,
    batch_size: int = 32,
    outputs: Sequence[str] | None = None,
    pad_value: float = 0,
    signature: Overrides | None = None,
) -> list[dict[str, Array]]:
    """The results of each sample, in the order given, without the batch axis or any padding.

    Samples of similar length run together. Lengths, masks, positions and token types are filled
    in. A trial on two samples decides whether padding is harmless; where it is not, only samples
    of one length share a batch, and where even that changes the results, each runs alone.

    Args:
        session: The opened model.
        samples: Each maps inputs to arrays without a batch axis, or is the array of the main one.
        feeds: The inputs that are the same for every batch.
        batch_size: The most samples in one run.
        outputs: The tensors to return; by default the model's outputs.
        pad_value: What sequences are padded with.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    check_integers(1, batch_size=batch_size)
    if isinstance(samples, Mapping | str):
        raise InputError("The samples are a list, with an array or a dict for each sequence.")
    session, samples = session.with_signature(signature), list(samples)
    if not samples:
        return []
    packer = Packer(session, samples[0], feeds or {}, pad_value)
    prepared = [packer.sample(sample, number) for number, sample in enumerate(samples)]
    return _run_pool(session, packer, outputs, prepared, batch_size)


def batched_results(
    session: Session,
    samples: Iterator[Any],
    feeds: Mapping[str, Any],
    batch_size: int,
    outputs: Sequence[str] | None,
    pad_value: float,
) -> Iterator[Sample]:
    """As `run_batched` on at least one sample, but with only a bounded number of them in memory."""
    first = next(samples)
    packer = Packer(session, first, feeds, pad_value)
    pool, size = list[Sample](), 0
    for number, sample in enumerate(chain([first], samples)):
        pool.append(packer.sample(sample, number))
        size += sum(array.nbytes for array in pool[-1].values())
        batches, rest = divmod(len(pool), batch_size)
        if not rest and (batches == _POOL_BATCHES or size > _POOL_BYTES):
            yield from _run_pool(session, packer, outputs, pool, batch_size)
            pool, size = [], 0
    yield from _run_pool(session, packer, outputs, pool, batch_size)


def _run_pool(
    session: Session,
    packer: Packer,
    outputs: Sequence[str] | None,
    prepared: list[Sample],
    batch_size: int,
) -> list[Sample]:
    kinds = defaultdict(list)
    for index in sorted(range(len(prepared)), key=lambda index: packer.length(prepared[index])):
        kinds[packer.kind(prepared[index])].append(index)
    results: dict[int, Sample] = {}
    for indices in kinds.values():
        batcher = _Batcher(session, packer, outputs, [prepared[index] for index in indices])
        batcher.check_guesses()
        results.update(zip(indices, batcher.results(batch_size), strict=True))
    return [results[index] for index in range(len(prepared))]


class _Batcher:
    """Runs samples of one kind, which are sorted by length."""

    def __init__(
        self, session: Session, packer: Packer, outputs: Sequence[str] | None, samples: list[Sample]
    ) -> None:
        self._session, self._packer = session, packer
        self._outputs, self._samples = outputs, samples
        self._batch_axes: dict[str, int] = {}
        self._time_axes: dict[str, list[int]] = {}
        filled = [sample for sample in samples if packer.length(sample)] or samples
        # A longer sample shows more of what padding does, but takes longer to try.
        short, longer = filled[0], filled[len(filled) // 2]
        if packer.length(longer) < packer.length(short) + _FEW_STEPS:
            longer = filled[-1]  # A result with a stride would not show so little padding.
        self._probe = longer
        alone = self._run([short])
        if odd := [name for name, value in alone.items() if not isinstance(value, np.ndarray)]:
            raise InputError(f"Only tensors can be split by sample, and {listing(odd)} is none.")
        if packer.fixed_rows:
            self._read_axes(alone, packer.fixed_rows)
            self._stacks = packer.fixed_rows > 1
        else:
            self._stacks = self._try_stacking(
                alone, short, packer.cropped(longer, packer.length(short))
            )
        self._pads = bool(packer.fixed_width)
        if packer.fixed_width:
            self._time_axes = {n: self._declared_time(n, x) for n, x in alone.items()}
        elif self._stacks and packer.marks_padding and packer.length(longer) > packer.length(short):
            self._pads = self._try_padding(alone, short, longer)
        if not (self._stacks and self._pads):
            how = "only with others of their length" if self._stacks else "alone"
            _log.info("Samples run %s, since this model would otherwise give other results.", how)

    def check_guesses(self) -> None:
        """Raises if a run contradicts what only a name or a default says of an input."""
        session, packer, sample = self._session, self._packer, self._probe
        feeds = packer.pack([sample] * (packer.fixed_rows or 1), self._width([sample]))
        check_polarity(session.signature, feeds, lambda trial: session.run(trial, self._outputs))
        lead = session.signature[packer.lead]
        is_guess = lead.fact("batch_axis").evidence.is_guess and not packer.fixed_rows
        if self._stacks or not is_guess or {lead.batch_axis, lead.time_axis} != {0, 1}:
            return
        # Rows that mix may be a model's way, unless they stay apart along the other axis.
        if lead.known("batch_axis") is None or lead.known("time_axis") is None:
            swapped = {"batch_axis": lead.time_axis, "time_axis": lead.batch_axis}
            other, stacks = session.with_signature({lead.name: swapped}), False
            with suppress(ExecutionError, InputError):
                repacker = Packer(other, sample, packer.feeds, 0)
                stacks = _Batcher(other, repacker, self._outputs, [sample])._stacks
            if stacks:
                raise InputError(
                    f"The rows of {lead.name!r} were guessed to lie along axis {lead.batch_axis}, "
                    "but a trial shows that they mix there. Say which axis holds them, as with "
                    f"{remedy(lead.name, 'batch_axis', lead.time_axis)}."
                )

    def _width(self, samples: Sequence[Sample]) -> int:
        return self._packer.fixed_width or max(map(self._packer.length, samples))

    def _run(self, samples: list[Sample]) -> dict[str, Array]:
        repeats = samples[-1:] * ((self._packer.fixed_rows or 0) - len(samples))
        feeds = self._packer.pack(samples + repeats, self._width(samples))
        return self._session.run(feeds, self._outputs)

    def _read_axes(self, results: Mapping[str, Array], rows: int) -> None:
        """Finds the batch axes of a model that takes only one number of rows."""
        for name, value in results.items():
            axes = [axis for axis, size in enumerate(value.shape) if size == rows]
            if rows > 1 and len(axes) != 1:
                raise InputError(
                    f"Cannot tell which axis of {name!r} {list(value.shape)} holds the model's "
                    f"{rows} rows. Export it with a dynamic batch, or choose other outputs."
                )
            self._batch_axes |= {name: axes[0]} if axes else {}

    def _declared_time(self, name: str, value: Array) -> list[int]:
        axes = [a for a, size in enumerate(value.shape) if size == self._packer.fixed_width]
        # The last of three or more axes holds features, whatever its size.
        return [
            a for a in axes if a != self._batch_axes.get(name) and (a < 2 or a < value.ndim - 1)
        ][:1]

    def _try_stacking(self, alone: Mapping[str, Array], sample: Sample, other: Sample) -> bool:
        try:  # In the middle, where what flows along the axis either way would reach it.
            together = self._run([other, sample, other])
        except ExecutionError:  # Some exports declare a batch that they cannot take.
            self._read_axes(alone, 1)
            return False
        for name, value in alone.items():
            sizes = enumerate(zip(value.shape, together[name].shape, strict=False))
            axes = [axis for axis, pair in sizes if pair == (1, 3)]
            self._batch_axes |= {name: axes[0]} if axes else {}
        return self._batch_axes.keys() == alone.keys() and self._agree(alone, together, sample, 1)

    def _try_padding(self, alone: Mapping[str, Array], short: Sample, longer: Sample) -> bool:
        together = self._run([short, longer])
        lengths = self._packer.length(short), self._packer.length(longer)
        for name, value in alone.items():
            sizes = enumerate(zip(value.shape, together[name].shape, strict=False))
            batch = self._batch_axes[name]
            self._time_axes[name] = [a for a, pair in sizes if pair == lengths and a != batch]
        if not self._agree(alone, together, short):
            self._time_axes.clear()
        return bool(self._time_axes)

    def _agree(
        self,
        alone: Mapping[str, Array],
        together: Mapping[str, Array],
        sample: Sample,
        row: int = 0,
    ) -> bool:
        expected, actual = self._row(alone, 0, sample), self._row(together, row, sample)
        return all(alike(expected[name], actual[name]) for name in alone)

    def _row(self, results: Mapping[str, Array], row: int, sample: Sample) -> Sample:
        def trimmed(name: str, value: Array) -> Array:
            index: list[Any] = [slice(None)] * value.ndim
            for axis in self._time_axes.get(name, ()):
                index[axis] = slice(self._packer.length(sample))
            if name in self._batch_axes:
                index[self._batch_axes[name]] = row
            return np.array(value[tuple(index)], value.dtype)

        return {name: trimmed(name, value) for name, value in results.items()}

    def results(self, batch_size: int) -> Iterator[Sample]:
        most = min(batch_size, self._packer.fixed_rows or batch_size) if self._stacks else 1
        for batch in self._batches(most):
            results = self._run(batch)
            yield from (self._row(results, row, sample) for row, sample in enumerate(batch))

    def _batches(self, most: int) -> Iterator[list[Sample]]:
        batch: list[Sample] = []
        for sample in self._samples:
            shortest = self._width(batch[:1] or [sample])
            spare = max(_FEW_STEPS, _PADDING * shortest) if self._pads else 0
            if len(batch) == most or self._width([sample]) > shortest + spare:
                yield batch
                batch = []
            batch.append(sample)
        yield batch
