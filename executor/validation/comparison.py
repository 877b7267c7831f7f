"""`compare`: puts samples, models and backends through every check."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from executor.pipelines.folder import is_folder, read_folder
from executor.pipelines.recordings import is_recording
from executor.runtimes import list_backends
from executor.runtimes.base import Description, Settings
from executor.session import Session
from executor.validation.against_decoding import compare_folder
from executor.validation.against_model.check import ModelCheck
from executor.validation.against_model.pair import ModelPair
from executor.validation.against_module.check import ModuleCheck
from executor.validation.against_outputs import check_outputs
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.check import RuntimeCheck
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.context import Context, Progress, ProgressCallback, terminal_progress
from executor.validation.coverage import coverage_of
from executor.validation.expected import ModuleCall, call, has_overflowed, read_expected
from executor.validation.findings import Findings
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.aimed import Aimed, Aiming, Other
from executor.validation.inputs.recipes import FeedMaker
from executor.validation.inputs.resizing import resized, sizes_of
from executor.validation.inputs.search import FeedSearch
from executor.validation.inputs.values import describe_feed
from executor.validation.kinds import EXPECTED, ORACLE, OTHER, NoteKind
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import Tolerance
from executor.validation.padding import PaddingCheck
from executor.validation.positions import RealPositions
from executor.validation.report import Report, Sample
from executor.validation.samples import (
    GivenSample,
    has_test_data,
    model_and_feeds,
    model_file,
    read_samples,
)
from executor.validation.sizes import check_sizes
from interchange.arguments import check_integers, typechecked
from interchange.errors import ExecutionError, InputError, LimitError, ModelError, listing
from interchange.files import ModelLike
from interchange.graph.queries import named_values

_ARRAY_SUFFIXES = (".npz", ".npy", ".safetensors")


@typechecked
def compare(
    model: ModelLike | PreparedModel,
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
    prompt: str | None = None,
    variant: str | None = None,
) -> Report:
    """Checks backends, or a second model, against the float64 reference, and names faulty nodes.

    Args:
        model: A model, a folder in the ONNX test-data layout, or an exported folder.
        other: A second model that should equal the first, or a function that should, such as the
            PyTorch module that was exported.
        feeds: A mapping, a file, a folder of samples, or a list of those. Inputs that are left
            out are derived from the graph.
        backends: Those to check, or `all` that are usable. With a second model, they run that one.
        expected: The outputs for one sample, as a mapping or a file.
        sizes: For derived inputs, the size of a named dimension or the shape of an input.
        ranges: For derived inputs, the least and the greatest value.
        seed: Fixes derived inputs and the draws of random operators.
        rtol: With `atol`, replaces the tolerances that follow from each tensor's precision.
        atol: See `rtol`.
        precision: As for `Session`, for every backend, and so are `threads` and `options`.
        progress: Called with what is going on, the nodes done and their number. By default, a
            terminal's standard error shows that.
        signature: What some inputs mean, as for `interchange.signature`.
        prompt: What an exported folder decodes. One for speech takes a recording as `feeds`.
        variant: As for `load_pipeline`.
    """
    tolerance = Tolerance(rtol, atol)
    check_integers(0, seed=seed)
    names = chosen_backends(backends)
    if _is_decoded(model, other, feeds, prompt):
        if expected is not None or sizes or ranges or signature:
            raise InputError(
                f"Decoding gives {model} its inputs. Name one of its files to set them."
            )
        opening: dict[str, Any] = {"precision": precision, "threads": threads, "options": options}
        each = partial(compare, backends=names, seed=seed, rtol=rtol, atol=atol, progress=progress)
        found, given = read_folder(cast(str, model), variant), prompt or (feeds and Path(feeds))
        return compare_folder(found, given, names, partial(each, **opening), **opening)
    if prompt is not None or variant is not None:
        raise InputError("A prompt or a variant is for one exported folder, with no other inputs.")
    model, feeds = model_and_feeds(model, feeds)
    if callable(other) or _holds_outputs(other):
        if expected is not None:
            raise InputError("The second argument gives expected outputs. Leave out `expected`.")
        other, expected = None, other
    settings = Settings(None, precision, threads, None, options or {})
    with ExitStack() as stack:
        # First, so that their processes start while the models are read.
        candidates = [stack.enter_context(Candidate(name, settings)) for name in names]
        first, second = prepare(model, other, seed=seed, signature=signature)
        for given, own in (model, first), (other, second):
            if own and own is not given:
                stack.callback(own.close)
        show = progress or stack.enter_context(terminal_progress())
        comparison = _Comparison(first, second, candidates, tolerance, seed, show, expected)
        for sample in comparison.samples(feeds, sizes or {}, ranges or {}):
            comparison.check(sample)
        return comparison.finish()


def chosen_backends(backends: str | Sequence[str]) -> list[str]:
    names = [backends] if isinstance(backends, str) else list(backends)
    if "all" in names:
        usable = (status.name for status in list_backends() if status.usable)
        names = [name for name in (*names, *usable) if name not in ("all", "reference")]
    return list(dict.fromkeys(names))


def prepare(
    model: Any, other: Any = None, *, seed: int, signature: Mapping[str, Any] | None = None
) -> tuple[PreparedModel, PreparedModel | None]:
    """Reads the models. `compare` takes the results in their place, to read them only once."""
    is_ready = isinstance(model, PreparedModel)
    first = model if is_ready else PreparedModel(model_file(model), seed, signature=signature)
    if other is None or isinstance(other, PreparedModel):
        return first, other
    return first, PreparedModel(model_file(other), seed, first.pinned)


def _is_decoded(model: Any, other: Any, feeds: Any, prompt: str | None) -> bool:
    """Whether it is an exported folder, which is given no tensors."""
    if other is not None or not is_folder(model) or has_test_data(model):
        return False
    return feeds is None or (prompt is None and is_recording(feeds))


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
        expected: Any,
    ) -> None:
        self._first, self._candidates = first, candidates
        self._has_derived = False
        self._report = Report(first.name, second.name if second else None, seed)
        tested = second or first
        findings = self._findings = Findings(first, tested)
        self._progress = Progress(progress, len(tested.scopes))
        context = self._context = Context(tested, tolerance, findings, self._progress)
        subject = ModuleCall.of(expected)
        self._expected = subject or expected
        self._module = ModuleCheck(context, subject) if subject else None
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
        self, feeds: Any, sizes: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]
    ) -> Iterator[GivenSample]:
        """Complete samples, each with whatever is expected of it."""
        prepared, expected = self._first, self._expected
        required = {port.name for port in prepared.inputs if port.is_required}
        for number, given in enumerate(read_samples(feeds, prepared.inputs, prepared.outputs)):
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
            variants: Iterable[Aimed] = [Aimed(given.aim, given.feeds)]
            if given.is_example:
                variants = chain(variants, self._resized(given.feeds))
            elif sizes or ranges or not required <= given.feeds.keys():
                variants = self._derived(given.feeds, sizes, ranges)
            for aim, variant in variants:
                checked = prepared.checked(variant)
                ordered = {p.name: checked[p.name] for p in prepared.inputs if p.name in checked}
                saved = given.expected if expected is None else self._expect(ordered, aim)
                name = given.name or str(len(self._report.samples) + 1)
                name += f" ({aim})" if aim else ""
                if saved is not None:
                    yield GivenSample(name, ordered, saved, is_typed=expected is None, aim=aim)

    def _expect(self, feeds: Feeds, aim: str) -> dict[str, Any] | None:
        """None for a sample of our own that a function is not defined for."""
        prepared, expected = self._first, self._expected
        if not callable(expected):
            return read_expected(expected, prepared.outputs, named_values(prepared.model.graph))
        is_optional = aim or (self._module and self._has_derived and self._report.samples)
        try:
            with np.errstate(all="ignore" if aim else None):
                results = call(expected, feeds)
        except Exception as error:
            if not is_optional:
                raise
            message = f"A sample was left out, since the {EXPECTED} side fails on it: {error}"
            self._findings.note(NoteKind.UNCHECKED, message, "a derived sample", EXPECTED)
            return None
        found = read_expected(results, prepared.outputs)
        # A module's keys are its own, and may name something else in the file.
        if not self._module and isinstance(results, Mapping) and results.keys() & found.keys():
            found = read_expected(results, prepared.outputs, named_values(prepared.model.graph))
        return None if aim and has_overflowed(found) else found

    def _resized(self, example: Feeds) -> Iterator[Aimed]:
        """An export's example, at the other sizes that the file takes."""
        assert self._module is not None
        inputs = self._first.inputs
        sizes = sizes_of(inputs, example)
        for key, size in sizes.items():
            feeds = resized(inputs, example, {key: 2 * size + 1})
            with suppress(ExecutionError, InputError, LimitError):
                self._first.reference.native(feeds)
                yield Aimed(f"{key} = {2 * size + 1}", feeds)

    def _derived(
        self, given: Feeds, sizes: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]
    ) -> Iterator[Aimed]:
        """A sample is checked before the next is made."""
        self._progress.begin("Deriving inputs")
        self._has_derived, pair = True, self._pair
        if pair:
            sizes = {**pair.fixed_sizes(), **sizes}
        search = FeedSearch(FeedMaker(self._first, given, sizes, ranges, self._report.seed))
        yield from (Aimed("", feeds) for feeds in search.several())
        other = (
            Other(pair.second, pair.input_names())
            if pair and self._models and not pair.halved
            else None
        )
        is_loose = self._context.tolerance.is_explicit or bool(pair and pair.halved)
        aiming = Aiming(search, other, follows_onnx=self._expected is None, is_loose=is_loose)
        yield from aiming.samples(at_thresholds=not (pair and pair.halved))
        yield from check_sizes(self._context, search, self._module)
        extremes = search.extremes()
        while self._models and self._models.has_unseen_changes():
            if not (feeds := next(extremes, None)):
                return
            yield Aimed("", feeds)

    def check(self, sample: GivenSample) -> None:
        feeds = sample.feeds
        self._findings.sample, self._findings.feeds = sample.name, feeds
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
            expectation = self._runtimes.check(feeds, thorough=not sample.aim)
        if self._padding and not sample.aim:
            self._padding.check(feeds)
        if sample.expected:
            reference = self._first.reference.including(sample.expected)
            if expectation is None or reference.outputs != expectation.reference.outputs:
                expectation = Expectation(reference, feeds)
            positions = RealPositions(self._first, feeds)
            wrong = check_outputs(
                self._context,
                expectation,
                sample.expected,
                EXPECTED,
                positions,
                are_typed=sample.is_typed,
            )
            if self._module:
                self._module.add(feeds, wrong)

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
            positions = RealPositions(self._first, feeds)
            check_outputs(self._context, expectation, outputs, OTHER, positions, are_typed=True)

    def finish(self) -> Report:
        if not self._report.samples:
            raise InputError("The list of feeds is empty, so nothing was compared.")
        if not self._opaque:
            self._runtimes.conclude()
            self._report.tallies = self._runtimes.tallies()
            self._report.coverage = coverage_of(self._report.tallies)
        if self._module:
            self._report.layers = self._module.conclude()
        if self._models:
            self._models.conclude(speaks_for_all_feeds=self._has_derived)
        oracle = Description("onnxloom", version("onnxloom"), f"NumPy {np.__version__}", "float64")
        described = {candidate.name: candidate.description for candidate in self._candidates}
        self._report.backends = {ORACLE: oracle, **described}
        self._findings.fill(self._report)
        return self._report
