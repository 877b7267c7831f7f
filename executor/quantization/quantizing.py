"""`quantize`: plans from gradients, and confirms by running."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf, sqrt
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from executor.pipelines.folder import folder_or_none
from executor.quantization.folders import quantize_folder
from executor.quantization.halves import HalfPlanner
from executor.quantization.integers import IntegerPlanner
from executor.quantization.results import Plan, Point, QuantizationResult
from executor.quantization.samples import Metric, Run, Samples
from executor.runtimes.base import Settings
from executor.session import Session
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.context import ProgressCallback, terminal_progress
from executor.validation.graphs.prepared import PreparedModel
from interchange.arguments import check_integers, typechecked
from interchange.builder.targets import OLDEST_OPSET
from interchange.errors import ExecutionError, InputError, ModelError, listing
from interchange.files import ModelLike, as_model
from interchange.files.weights import byte_size, stored_tensors
from interchange.graph.queries import all_nodes, is_random, node_label
from interchange.transforms.precision.preparation import prepare

_HALVES = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16)}
_BITS = {"int8": 8, "int4": 4}
_OPSETS = {"int4": 21, "bfloat16": 22}  # The first that have the type where it is needed.
_ACTIVATIONS = ("dynamic", "static", "none")
_AIM = 0.93  # Of the budget. Other samples give another error, by about this much.
_NEAR = 0.85  # Of the aim. Nearer than this, another run would gain too little.
_MOST_RUNS = 10
_HAD_A_SAY = (
    "A model missed the budget on the held-back samples alone, so those had a say in the choice. "
    "More samples would make the error surer."
)


@typechecked
def quantize(
    model: ModelLike,
    to: str = "int8",
    *,
    feeds: Any = None,
    max_error: float = 0.01,
    metric: Metric | None = None,
    activations: str | None = None,
    own_operators: bool = False,
    backend: str = "cpu",
    variant: str | None = None,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> QuantizationResult:
    """The smallest model in a narrower type that stays within an error budget.

    The result has the `model`, its `error` on samples that were held back, what was `kept` wider
    and why, and `ok`, which says whether the budget is met.

    Args:
        model: A path, an `onnx.ModelProto`, an `onnx_ir.Model`, or an exported folder.
        to: `float16`, `bfloat16`, `int8` or `int4`.
        feeds: Real samples, as for `compare`. Without any they are derived, which is weaker.
            For a folder, a list of texts or of recordings.
        max_error: For the worst float output, the root of the summed squared differences from the
            original over that of its summed squares. Padding does not count.
        metric: Takes the place of that error. It gets the original's outputs and the new model's
            for one sample, as two dicts, and its mean over the samples counts.
        activations: How the inputs of integer layers are rounded: `dynamic` in each run, `static`
            as QDQ for accelerators, or `none`. The default is dynamic for int8, and none for int4.
        own_operators: Allows onnxruntime's MatMulNBits and DynamicQuantizeLSTM.
        backend: What the result must run on. Integers are judged there, halves on the reference.
        variant: Which files of a folder to take, as for `load_pipeline`.
        seed: Fixes derived samples.
        progress: As for `compare`.
    """
    check_integers(0, seed=seed)
    if to not in (*_HALVES, *_BITS):
        raise InputError(f"`to` is one of {listing([*_HALVES, *_BITS])}, not {to!r}.")
    if not 0 < max_error < inf:
        raise InputError(f"max_error must be above 0, not {max_error}.")
    if activations not in (None, *_ACTIVATIONS):
        raise InputError(f"`activations` is one of {listing(_ACTIVATIONS)}, not {activations!r}.")
    if to in _HALVES and (activations or own_operators):
        raise InputError(f"`activations` and `own_operators` are for integers, not for {to}.")
    with ExitStack() as stack:
        show = progress or stack.enter_context(terminal_progress()) or (lambda *_: None)
        if folder := folder_or_none(model, variant):
            settings = {"activations": activations, "own_operators": own_operators, "seed": seed}
            one = partial(quantize, to=to, max_error=max_error, metric=metric, backend=backend)
            return quantize_folder(folder, feeds, partial(one, progress=show, **settings), show)
        working = as_model(model)
        if node := next(filter(is_random, all_nodes(working)), None):
            raise ModelError(
                f"{node_label(node)} ({node.op_type}) draws random numbers, so no error can be "
                "measured. Make them an input, or cut the model after it with `extract`."
            )
        samples = Samples(PreparedModel(working), feeds, seed, metric)
        candidate = stack.enter_context(_stock_backend(backend))
        timed = partial(candidate.warm_seconds, feeds=samples.held_back[0].feeds)
        before = _size(working), timed(working)
        if fixed := prepare(working, _OPSETS.get(to, OLDEST_OPSET), samples.guiding[0].feeds):
            samples.notes.append(
                f"The weights {listing(fixed, 3)} were also inputs, and can no longer be fed. To "
                "keep one as an input, give it in the samples."
            )
        planner: HalfPlanner | IntegerPlanner
        if to in _HALVES:
            planner = HalfPlanner(
                working, _HALVES[to], samples, candidate, partial(show, "Ranking nodes")
            )
        else:
            activations = activations or ("dynamic" if to == "int8" else "none")
            planner = IntegerPlanner(working, _BITS[to], samples, activations, own_operators, show)

        def opened(narrow: ir.Model) -> Run:
            # A runtime may compute half types in float32, which would hide their error.
            if to in _HALVES:
                return Session(narrow, "reference").run
            return partial(candidate.run, narrow, whole=True)

        search = _Search(planner, samples, opened, partial(show, "Confirming"))
        plan, error = search.run(max_error)
        result = planner.write(plan)
        seconds = timed(result)
    curve = sorted(search.curve, key=lambda point: point.size)
    return QuantizationResult(
        result,
        to,
        error,
        max_error,
        planner.kept(plan),
        _size(result),
        before[0],
        seconds,
        before[1],
        curve,
        samples.notes,
    )


@contextmanager
def _stock_backend(name: str) -> Iterator[Candidate]:
    """Without our workarounds, and in a process of its own: narrow types crash some runtimes."""
    try:
        with Candidate(name, Settings()) as candidate:
            yield candidate
    except RuntimeFailure as failure:
        raise ExecutionError(
            f"{failure}\nIf `onnxloom compare` finds a fault in the original, repair that first. "
            "Otherwise choose another type, or another form of activations."
        ) from None


class _Search:
    """Gradients say which layers matter most. Runs say how much of their error is too much."""

    def __init__(
        self,
        planner: HalfPlanner | IntegerPlanner,
        samples: Samples,
        opened: Callable[[ir.Model], Run],
        advance: Callable[[int, int], None],
    ) -> None:
        self._planner, self._samples = planner, samples
        self._opened, self._advance = opened, advance
        self._errors: dict[Plan, tuple[float, float]] = {}
        self.curve: list[Point] = []

    def _measured(self, plan: Plan) -> tuple[float, float]:
        """The error on the samples that confirm, and on those that are held back."""
        if plan not in self._errors:
            self._advance(len(self._errors), _MOST_RUNS)
            gc.collect()  # A graph is a cycle, and the last one holds its codes.
            model, samples = self._planner.write(plan), self._samples
            error = partial(samples.error, self._opened(model))
            self._errors[plan] = error(samples.confirming), error(samples.held_back)
            self.curve.append(Point(_size(model), self._errors[plan][0]))
        return self._errors[plan]

    def run(self, budget: float) -> tuple[Plan, float]:
        cheapest, aim = self._planner.plan(inf), _AIM * budget
        if not cheapest.is_narrowed:
            raise ModelError("The model has no float32 weight or node that could be narrowed.")
        best, allowance = None, cheapest.predicted
        passing, failing = 0.0, inf
        for _ in range(_MOST_RUNS):
            plan = self._planner.plan(allowance)
            error, held_back = self._measured(plan) if plan.is_narrowed else (0, 0)
            if held_back > budget >= error / _AIM:  # Never hand over what is known to miss.
                error = held_back
                self._samples.notes += [_HAD_A_SAY] * (_HAD_A_SAY not in self._samples.notes)
            if error <= aim:
                best, passing = plan if plan.is_narrowed else best, allowance
                if plan == cheapest or error >= _NEAR * aim:
                    break
            else:
                failing = min(allowance, plan.predicted)
            guess = plan.predicted * (0.98 * aim / error) ** 2 if 0 < error < inf else 0
            is_between = passing < guess < failing
            allowance = (
                guess if is_between else sqrt(passing * failing) if passing else failing / 16
            )
        best = best or self._planner.finest()
        return best, self._measured(best)[1]


def _size(model: ir.Model) -> int:
    return sum(map(byte_size, stored_tensors(model)))
