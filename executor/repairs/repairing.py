"""`repair`: compares, rewrites what is at fault, and checks the result on new samples."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir

from executor.ports import Port
from executor.repairs.batches import free_batch
from executor.repairs.changes import Change, RepairResult
from executor.repairs.declared import correct_declarations, declare_operands
from executor.repairs.pieces import Piece, label
from executor.repairs.search import Recipe, Search, describe, follow
from executor.repairs.versions import lower_versions
from executor.runtimes.base import Settings
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.comparison import chosen_backends, compare
from executor.validation.context import ProgressCallback
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.aimed import Aiming
from executor.validation.inputs.recipes import FeedMaker
from executor.validation.inputs.resizing import sizes_of
from executor.validation.inputs.search import FeedSearch
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds
from executor.validation.report import Report
from executor.validation.results import Fault, Note
from executor.validation.samples import GivenSample, model_and_feeds, read_samples
from interchange.arguments import check_integers, typechecked
from interchange.builder.targets import OLDEST_OPSET
from interchange.errors import Error, InputError
from interchange.files import ModelLike
from interchange.files.copying import copy_model
from interchange.files.mending import read_and_mend
from interchange.graph.inlining import inline_functions
from interchange.graph.queries import all_nodes, is_random
from interchange.operators import traits
from interchange.transforms.inference import infer_terms
from interchange.transforms.opsets import set_opset

_MOST_ROUNDS = 12  # A fault may hide another, and each round mends all that show.
_MOST_CHECKS = 3


@typechecked
def repair(
    model: ModelLike,
    backend: str | Sequence[str] = "cpu",
    *,
    feeds: Any = None,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> RepairResult:
    """Rewrites the nodes that a backend gets wrong or refuses, into forms that mean the same.

    The result has the `model`, its `changes`, and a `report` whose `ok` says whether the stock
    runtime now gets the model right. What could not be mended is among the report's faults.

    Args:
        model: A model, or a folder in the ONNX test-data layout.
        backend: One backend, several that one file must suit, or `all`.
        feeds: As for `compare`. Inputs derived from the graph are tried as well.
        seed: Fixes those inputs.
        progress: As for `compare`.
    """
    check_integers(0, seed=seed)
    model, feeds = model_and_feeds(model, feeds)
    if not (names := chosen_backends(backend)):
        raise InputError("Name the backend that the model is to be right on.")
    with ExitStack() as stack:
        candidates = [stack.enter_context(Candidate(name, Settings())) for name in names]
        return _Repair(model, candidates, feeds, progress).run(seed)


class _Repair:
    def __init__(
        self,
        source: ModelLike,
        candidates: Sequence[Candidate],
        feeds: Any,
        progress: ProgressCallback | None,
    ) -> None:
        self._model, mended = read_and_mend(source)
        self._changes = list(map(Change, mended))
        self._candidates = {candidate.name: candidate for candidate in candidates}
        self._compare = partial(compare, backends=list(self._candidates), progress=progress)
        graph = self._model.graph
        self._ports = [Port.of(value) for value in graph.inputs]
        outputs = [Port.of(value) for value in graph.outputs]
        self._given = (
            []
            if feeds is None
            else [
                replace(sample, expected={}) for sample in read_samples(feeds, self._ports, outputs)
            ]
        )
        self._original, self._progress = PreparedModel(self._model), progress
        self._fixed_sizes: list[Fault] = []
        self._spent: dict[str, Recipe] = {}
        self._hopeless: set[tuple[str, str]] = set()

    def run(self, seed: int) -> RepairResult:
        self._model, changes = lower_versions(self._model, list(self._candidates.values()))
        self._changes += changes
        self._free_sizes()
        samples = list(self._samples(seed, growth=1))
        self._changes += correct_declarations(self._model, (sample.feeds for sample in samples))
        for check in range(1, _MOST_CHECKS + 1):
            self._mend_all(samples, seed + check - 1)
            # Whatever these show is mended too, and then checked on yet other samples.
            samples = list(self._samples(seed + check, growth=check + 1))
            report = self._checked(samples, seed + check)
            if all(self._key(fault) in self._hopeless for fault in report.faults):
                break
        report.faults += self._fixed_sizes
        return RepairResult(self._model, self._changes, report)

    def _free_sizes(self) -> None:
        if self._find_fixed_sizes():
            self._model, changes = free_batch(self._model)
            if changes:
                self._changes += changes
                self._original = PreparedModel(self._model)
                self._find_fixed_sizes()

    def _find_fixed_sizes(self) -> list[Fault]:
        with suppress(InputError):  # Only the user may know inputs that it takes.
            faults = compare(self._original, backends=[], progress=self._progress).faults
            self._fixed_sizes = [fault for fault in faults if fault.cause is Cause.SIZE]
        return self._fixed_sizes

    def _samples(self, seed: int, growth: int) -> Iterator[GivenSample]:
        """The user's, and derived ones: tame, aimed, and at `growth` times the usual sizes.

        They come from the graph as it was, since a form may accept more than its node.
        """

        def search(given: Feeds, sizes: Mapping[str, int]) -> FeedSearch:
            return FeedSearch(FeedMaker(self._original, given, sizes, {}, seed))

        yield from (replace(s, feeds=search(s.feeds, {}).one()) for s in self._given)
        try:
            tame = (usual := search({}, {})).several()
        except InputError:
            if self._given:
                return
            raise
        yield from (GivenSample("", feeds) for feeds in tame)
        aimed = Aiming(usual, None, follows_onnx=True, is_loose=False).samples(at_thresholds=True)
        yield from (GivenSample("", feeds, aim=aim) for aim, feeds in aimed)
        sizes = sizes_of(self._ports, tame[0])
        for extra in (1, 0) if growth > 1 and sizes and not usual.tame.is_heavy else ():
            with suppress(InputError):
                larger = {key: size * growth + extra for key, size in sizes.items()}
                yield GivenSample("other sizes", search({}, larger).one())
                return

    def _checked(self, samples: Sequence[GivenSample], seed: int) -> Report:
        """Against the model as it came, so that no form is taken on trust."""
        is_repeatable = not any(map(is_random, all_nodes(self._model)))
        is_changed = bool(self._changes) and is_repeatable
        report = self._compare(
            self._model, self._expected if is_changed else None, feeds=samples, seed=seed
        )
        # Rows that leak into each other are the model's own doing, on every runtime alike.
        leaks = [fault for fault in report.faults if fault.cause is Cause.PADDING]
        report.faults = [fault for fault in report.faults if fault not in leaks]
        report.notes += (Note(NoteKind.PADDING, str(fault), fault.node) for fault in leaks)
        return report

    def _expected(self, feeds: Feeds) -> dict[str, Any]:
        return Expectation(self._original.reference, feeds).expected()

    def _key(self, fault: Fault) -> tuple[str, str]:
        return fault.backend, fault.output

    def _mend_all(self, samples: Sequence[GivenSample], seed: int) -> None:
        for _ in range(_MOST_ROUNDS):
            faults = self._compare(self._model, feeds=samples, seed=seed).faults
            faults = [fault for fault in faults if self._key(fault) not in self._hopeless]
            if not self._mend(faults):
                self._hopeless.update(map(self._key, faults))
                return

    def _mend(self, faults: Sequence[Fault]) -> bool:
        """Whether anything has changed."""
        count = len(self._changes)
        faults = [fault for fault in faults if fault.backend in self._candidates]
        if self._model.functions and not all(map(self._nodes_of, faults)):
            inline_functions(self._model)
            self._changes.append(Change("Inlined the model's functions, one of which is at fault"))
            return True
        alike: dict[object, list[Fault]] = {}
        for fault in faults:
            alike.setdefault(
                (fault.backend, fault.cause, fault.op_type, fault.attributes), []
            ).append(fault)
        failed = [own for own in alike.values() if not self._mend_alike(own)]
        if failed and len(self._changes) == count:
            self._try_newer_opset(failed[0])
        if failed and len(self._changes) == count:
            self._try_declared_operands(failed[0][0])
        return len(self._changes) > count

    def _nodes_of(self, fault: Fault) -> list[ir.Node]:
        labels = set(fault.nodes or [f"{fault.node} ({fault.op_type})"])
        return [node for node in all_nodes(self._model) if label(node) in labels]

    def _mend_alike(self, faults: Sequence[Fault]) -> bool:
        """Finds a recipe for the first, and gives it to all. The next round tells if it holds."""
        fault, wanted = faults[0], self._candidates[faults[0].backend]
        if not (nodes := self._nodes_of(fault)) or fault.feeds is None:
            return False
        piece = Piece.around(self._model, nodes, infer_terms(self._model), fault.feeds)
        if piece.is_right(piece.model, wanted):  # It takes the rest of the model to show.
            piece = Piece(copy_model(self._model), fault.feeds)
            if piece.is_right(piece.model, wanted):
                return False
        spent = tuple(step for node in nodes for step in self._spent.get(label(node), ()))
        search = Search(piece, set(map(label, nodes)), wanted, self._candidates.values(), spent)
        if (trial := search.run()) is None:
            return False
        nodes = list(dict.fromkeys(node for each in faults for node in self._nodes_of(each)))
        labels = tuple(map(label, nodes))
        if (made := follow(trial.recipe, self._model, nodes)) is None:
            return False
        self._spent |= dict.fromkeys(map(label, made), (*spent, *trial.recipe))
        times = (piece.seconds(model, wanted) for model in (piece.model, trial.model))
        self._changes.append(Change(describe(trial.recipe), labels, wanted.name, *times))
        return True

    def _try_declared_operands(self, fault: Fault) -> None:
        """A runtime may need the shapes of what a body reads, and fail to infer them. A piece has
        them as inputs, so this shows in the whole model alone, and for all its bodies at once."""
        has_body = any(traits(node).control_flow for node in self._nodes_of(fault))
        if not has_body or fault.feeds is None:
            return
        model, wanted = copy_model(self._model), self._candidates[fault.backend]
        nodes = [node for node in model.graph if traits(node).control_flow]
        if Piece(self._model, fault.feeds).is_right(self._model, wanted):
            return
        changes, piece = declare_operands(model, nodes), Piece(model, fault.feeds)
        if not piece.is_right(model, wanted):
            labels = tuple(map(label, nodes))
            if (trial := Search(piece, labels, wanted, self._candidates.values()).run()) is None:
                return
            model = trial.model
            changes.append(Change(describe(trial.recipe), labels, wanted.name))
        self._model = model
        self._changes += changes

    def _try_newer_opset(self, faults: Sequence[Fault]) -> None:
        """An old opset cannot hold every form. The newer one stays only if it leads to a repair."""
        model, before = self._model, self._model.opset_imports.get("", OLDEST_OPSET)
        if before < OLDEST_OPSET:
            with suppress(Error):
                self._model = copy_model(model)
                set_opset(self._model, OLDEST_OPSET)
                if self._mend_alike(faults):
                    text = f"Written with opset {OLDEST_OPSET}, in place of {before}"
                    return self._changes.insert(-1, Change(text))
            self._model = model
        return None
