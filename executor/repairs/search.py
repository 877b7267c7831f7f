"""Finds the forms in which a faulty group of nodes is right, by trying them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import onnx_ir as ir

from executor.repairs.pieces import Piece, label
from executor.validation.against_runtimes.candidate import Candidate
from interchange.errors import Error
from interchange.files.copying import copy_model
from interchange.graph.constants import is_constant_node
from interchange.graph.queries import all_nodes, nodes_inside, operator_name
from interchange.limits import check_deadline
from interchange.transforms.forms import FORMS
from interchange.transforms.rewriting import Rewriter, Rule

_MOST_STEPS = 4  # As for an LSTM: time-major, one direction each, masks, and a form for a mask.
_MOST_TRIALS = 120  # Each opens a small model, which takes some tens of milliseconds.
_FEW_NODES = 8


class Step(NamedTuple):
    """A form for those of the nodes in question that are of one operator."""

    rule: Rule
    operator: str


Recipe = tuple[Step, ...]


def describe(recipe: Recipe) -> str:
    return ", then ".join(f"{step.operator} {step.rule.description}" for step in recipe)


def follow(recipe: Recipe, model: ir.Model, nodes: Collection[ir.Node]) -> list[ir.Node] | None:
    """Rewrites some nodes in place, and gives those that stand for them, if anything applies."""
    region, is_changed = list(nodes), False
    for rule, operator in recipe:
        rewriter = Rewriter(model)
        for node in [node for node in region if operator_name(node) == operator][::-1]:
            with suppress(Error):  # The form's operators may not take this node's types.
                if node.graph is not None and (new := rewriter.apply(rule, node)):
                    region += [*new, *chain.from_iterable(map(nodes_inside, new))]
                    is_changed = True
        present = set(all_nodes(model))
        region = [node for node in region if node in present]
    return region if is_changed else None


class _Trial(NamedTuple):
    recipe: Recipe
    model: ir.Model
    labels: frozenset[str]
    """The nodes that are still in question."""


class Search:
    """`wanted` has a fault. A form must mend that, and spoil nothing for the other `backends`.

    The steps that have made these nodes are `spent`, or they could be taken for ever.
    """

    def __init__(
        self,
        piece: Piece,
        labels: Collection[str],
        wanted: Candidate,
        backends: Iterable[Candidate],
        spent: Collection[Step] = (),
    ) -> None:
        self._piece, self._wanted, self._spent = piece, wanted, spent
        self._others = [backend for backend in backends if backend is not wanted]
        self._start = _Trial((), piece.model, frozenset(labels))

    def run(self) -> _Trial | None:
        """The shortest recipe that suits every backend, or else the one that suits the most."""
        piece, best, most = self._piece, None, -1
        content = {other for other in self._others if piece.is_right(piece.model, other)}
        for trial in islice(self._trials(), _MOST_TRIALS):
            if piece.is_right(trial.model, self._wanted):
                right = {other for other in self._others if piece.is_right(trial.model, other)}
                if len(right) == len(self._others):
                    return trial
                if right >= content and len(right) > most:
                    best, most = trial, len(right)
        return best

    def _trials(self) -> Iterator[_Trial]:
        """Forms for particular operators are followed further before the general ones are."""
        pending = [self._start]
        while pending:
            trial = min(pending, key=_cost)
            pending.remove(trial)
            for found in self._following(trial):
                yield found
                pending += [found] * (len(found.recipe) < _MOST_STEPS)

    def _following(self, trial: _Trial) -> Iterator[_Trial]:
        nodes = [
            n
            for n in all_nodes(trial.model)
            if label(n) in trial.labels and not is_constant_node(n)
        ]
        steps = (
            Step(rule, operator_name(node))
            for rule in FORMS
            for node in nodes
            if rule.matches(node)
        )
        for step in dict.fromkeys(steps):
            check_deadline()
            if step in (*trial.recipe, *self._spent) or (
                trial.recipe and not step.rule.patterns and not self._is_suspect(trial, step)
            ):
                continue
            model = copy_model(trial.model)
            own = [node for node in all_nodes(model) if label(node) in trial.labels]
            if (region := follow((step,), model, own)) is not None:
                yield _Trial((*trial.recipe, step), model, frozenset(map(label, region)))

    def _is_suspect(self, trial: _Trial, step: Step) -> bool:
        """General forms for every node that an earlier step has made would use up the trials."""
        return len(trial.labels) <= _FEW_NODES or step.operator == trial.recipe[0].operator


def _cost(trial: _Trial) -> tuple[int, int]:
    return sum(not step.rule.patterns for step in trial.recipe), len(trial.recipe)
