"""`compare`: puts samples, models and backends through every check."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from executor.runtimes.base import Description, Settings
from executor.session import Session
from executor.validation.against_model.check import ModelCheck
from executor.validation.against_model.pair import ModelPair
from executor.validation.against_outputs import check_outputs
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.check import RuntimeCheck
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.context import Context, Progress, ProgressCallback
from executor.validation.expected import call, read_expected
from executor.validation.findings import Findings
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.recipes import FeedMaker
from executor.validation.inputs.search import FeedSearch
from executor.validation.inputs.values import describe_feed
from executor.validation.kinds import EXPECTED, ORACLE, OTHER, NoteKind
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import Tolerance
from executor.validation.padding import PaddingCheck
from executor.validation.report import Report, Sample
from executor.validation.samples import GivenSample, model_file, read_samples
from interchange.arguments import check_integers, typechecked
from interchange.errors import InputError, ModelError, listing
from interchange.files import ModelLike

_ARRAY_SUFFIXES = (".npz", ".npy", ".safetensors")


@typechecked
def compare(
    model: ModelLike,
    other: Any = None,
    *,
    feeds: Any = None,
    backends: Sequence[str] = ("cpu",),
    expected: Any = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    threads: int | None = None,
    options: Mapping[str, Any] | None = None,
    progress: ProgressCallback | None = None,
    signature: Mapping[str, Any] | None = None,
) -> Report:
    """Checks backends, or a second model, against the float64 reference, and names faulty nodes.

    Args:
        model: A model, or a folder in the ONNX test-data layout.
        other: A second model that should equal the first, or a function that should, such as the
            PyTorch module that was exported.
        feeds: A mapping, a file, a folder of samples, or a list of those. Inputs that are left
            out are derived from the graph.
        backends: The backends to check. With a second model, they run that one.
        expected: The outputs for one sample, as a mapping or a file.
        sizes: For derived inputs, the size of a named dimension or the shape of an input.
        ranges: For derived inputs, the least and the greatest value.
        seed: Fixes derived inputs and the draws of random operators.
        rtol: With `atol`, replaces the tolerances that follow from each tensor's precision.
        atol: See `rtol`.
        precision: As for `Session`, for every backend, and so are `threads` and `options`.
        progress: Called with what is going on, the nodes done and their number.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    tolerance = Tolerance(rtol, atol)
    check_integers(0, seed=seed)
    folder, model = model, model_file(model)
    if feeds is None and folder is not model and any(Path(str(folder)).glob("test_data_set_*")):
        feeds = folder
    if callable(other) or _holds_outputs(other):
        if expected is not None:
            raise InputError("The second argument gives expected outputs. Leave out `expected`.")
        other, expected = None, other
    settings = Settings(None, precision, threads, None, options or {})
    names = dict.fromkeys([backends] if isinstance(backends, str) else backends)
    with ExitStack() as stack:
        # First, so that their processes start while the models are read.
        candidates = [stack.enter_context(Candidate(name, settings)) for name in names]
        first, second = prepare(model, other, seed=seed, signature=signature)
        comparison = _Comparison(first, second, candidates, tolerance, seed, progress)
        for sample in comparison.samples(feeds, sizes or {}, ranges or {}, expected):
            comparison.check(sample)
        comparison.note_training_mode(expected)
        return comparison.finish()


def prepare(
    model: Any, other: Any = None, *, seed: int, signature: Mapping[str, Any] | None = None
) -> tuple[PreparedModel, PreparedModel | None]:
    """Reads the models. `compare` takes the results in their place, to read them only once."""
    is_ready = isinstance(model, PreparedModel)
    first = model if is_ready else PreparedModel(model_file(model), seed, signature=signature)
    if other is None or isinstance(other, PreparedModel):
        return first, other
    return first, PreparedModel(model_file(other), seed, first.pinned)


def _holds_outputs(other: Any) -> bool:
    if isinstance(other, str | os.PathLike):
        return Path(other).suffix.lower() in _ARRAY_SUFFIXES
    if isinstance(other, Session):
        raise InputError("To check a backend, name it in `backends`. Or give `session.run`.")
    return other is not None and not isinstance(other, onnx.ModelProto | ir.Model | PreparedModel)


class _Comparison:
    def __init__(
        self,
        first: PreparedModel,
        second: PreparedModel | None,
        candidates: Sequence[Candidate],
        tolerance: Tolerance,
        seed: int,
        progress: ProgressCallback | None,
    ) -> None:
        self._first, self._candidates = first, candidates
        self._has_derived = False
        self._report = Report(first.name, second.name if second else None, seed)
        tested = second or first
        findings = self._findings = Findings(first, tested)
        self._progress = Progress(progress, len(tested.scopes))
        context = self._context = Context(tested, tolerance, findings, self._progress)
        self._runtimes = RuntimeCheck(context, candidates)
        self._pair = second and ModelPair(context, first)
        # Whether two models are the same does not depend on how either treats padding.
        self._padding = None if second else PaddingCheck(context)
        self._opaque = second.reference.problem() if second and candidates else None
        """Why the reference cannot run the second model, if only a backend can."""
        self._models = ModelCheck(context, self._pair) if self._pair and not self._opaque else None
        if self._opaque:
            message = f"Only outputs were compared. {self._opaque}"
            findings.note(NoteKind.UNCHECKED, message, backend=OTHER)
        if tested.pinned:
            message = f"Every side gets the same draws from {listing(tested.pinned, 3)}"
            findings.note(NoteKind.RANDOM, message)
        if tested.unpinned:
            message = f"The draws of {listing(tested.unpinned, 3)} cannot be fixed before opset 11"
            message += ", so outputs that depend on them are left out"
            findings.note(NoteKind.UNCHECKED, message)

    def samples(
        self,
        feeds: Any,
        sizes: Mapping[str, Any],
        ranges: Mapping[str, tuple[float, float]],
        expected: Any,
    ) -> Iterator[GivenSample]:
        """Complete samples, each with whatever is expected of it."""
        prepared = self._first
        outputs = prepared.outputs
        required = {port.name for port in prepared.inputs if port.is_required}
        for number, given in enumerate(read_samples(feeds, prepared.inputs, outputs)):
            is_saved = expected is not None and not callable(expected)
            if (is_saved or given.expected) and (missing := required - given.feeds.keys()):
                raise InputError(
                    f"Saved outputs need their feeds: give {listing(sorted(missing))} with -i "
                    "(in Python: feeds=)."
                )
            if is_saved and number:
                raise InputError(
                    "Saved outputs go with one sample. For more, use test-data folders."
                )
            variants: Iterable[Feeds] = [given.feeds]
            if sizes or ranges or not required <= given.feeds.keys():
                variants = self._derived(given.feeds, sizes, ranges)
            for variant in map(prepared.checked, variants):
                ordered = {p.name: variant[p.name] for p in prepared.inputs if p.name in variant}
                results = call(expected, ordered) if callable(expected) else expected
                saved = given.expected if expected is None else read_expected(results, outputs)
                count = str(len(self._report.samples) + 1)
                yield GivenSample(given.name or count, ordered, saved, is_typed=expected is None)

    def _derived(
        self, given: Feeds, sizes: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]
    ) -> Iterator[Feeds]:
        self._progress.begin("Deriving inputs")
        self._has_derived = True
        if self._pair:
            sizes = {**self._pair.fixed_sizes(), **sizes}
        search = FeedSearch(FeedMaker(self._first, given, sizes, ranges, self._report.seed))
        yield from search.several()
        # By now those samples have been checked.
        extremes = search.extremes()
        while self._models and self._models.has_unseen_changes():
            if not (feeds := next(extremes, None)):
                return
            yield feeds

    def check(self, sample: GivenSample) -> None:
        feeds = sample.feeds
        self._findings.sample = sample.name
        described = {name: describe_feed(feed) for name, feed in feeds.items()}
        self._report.samples.append(Sample(sample.name, described))
        expectation = None
        if self._pair and self._opaque:
            self._check_opaque(self._pair, feeds)
        elif self._pair and self._models:
            self._progress.begin(f"Sample {sample.name}: model against model")
            if self._models.check(feeds):
                self._progress.begin(f"Sample {sample.name}: backends")
                self._runtimes.check(self._pair.feeds_for_second(feeds), thorough=False)
        else:
            self._progress.begin(f"Sample {sample.name}: node by node")
            expectation = self._runtimes.check(feeds)
        if self._padding:
            self._padding.check(feeds)
        if sample.expected:
            expectation = expectation or Expectation(self._first.reference, feeds)
            outputs, are_typed = sample.expected, sample.is_typed
            check_outputs(self._context, expectation, outputs, EXPECTED, are_typed=are_typed)

    def _check_opaque(self, pair: ModelPair, feeds: Feeds) -> None:
        """Compares the outputs of a second model that only a backend can run."""
        expectation = Expectation(self._first.reference, feeds)
        for candidate in self._candidates:
            try:
                own = pair.feeds_for_second(feeds)
                results = candidate.run(pair.second.untouched, own, whole=True)
            except RuntimeFailure as failure:
                raise ModelError(
                    f"{self._opaque} Nor does {candidate.name} run it: {failure}"
                ) from None
            outputs = pair.as_first(results)
            check_outputs(self._context, expectation, outputs, OTHER, are_typed=True)

    def note_training_mode(self, expected: Any) -> None:
        """The usual reason why a PyTorch module differs from its export."""
        if getattr(expected, "training", False) and self._findings.blames(EXPECTED):
            message = "The module is in training mode, where dropout and batch statistics act"
            self._findings.note(NoteKind.RANDOM, f"{message}. Call its eval() first", "", EXPECTED)

    def finish(self) -> Report:
        if not self._report.samples:
            raise InputError("The list of feeds is empty, so nothing was compared.")
        if not self._opaque:
            self._runtimes.conclude()
        if self._models:
            self._models.conclude(speaks_for_all_feeds=self._has_derived)
        oracle = Description("onnxloom", version("onnxloom"), f"NumPy {np.__version__}", "float64")
        described = {candidate.name: candidate.description for candidate in self._candidates}
        self._report.backends = {ORACLE: oracle, **described}
        self._findings.fill(self._report)
        return self._report
