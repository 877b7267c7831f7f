"""A planned graph, and the loop that runs it."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.errors import Error, ExecutionError
from interchange.graphs import node_label
from interchange.tensors import describe_tensor

Hook: TypeAlias = Callable[[ir.Node, Sequence[Any], Sequence[Any]], None]

# Every value of a run lives in a slot of one list. The first three have fixed uses.
ABSENT, STATE, DISCARD = range(3)


class Stopwatch:
    """Stands in for a hook, to time the steps of the plan that runs when there is no hook."""

    def __init__(self) -> None:
        self.laps: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self.start = perf_counter()

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        seconds = perf_counter() - self.start
        self.laps[node_label(node), node.op_type].append(seconds)
        self.start = perf_counter()


@dataclass
class RunState:
    """What belongs to one run, and is shared by the subgraphs that it enters."""

    seed: int | None = None
    hook: Hook | None = None
    _generators: dict[ir.Node, np.random.RandomState] = field(default_factory=dict)

    def generator(self, node: ir.Node, node_seed: float | None) -> np.random.RandomState:
        """A node's own stream of draws, which other nodes and their order do not affect."""
        if node not in self._generators:
            seed: int | list[int] | None = None
            if node_seed is not None:
                seed = int(node_seed) % 2**32
            elif self.seed is not None:
                seed = [self.seed % 2**32, zlib.crc32((node.outputs[0].name or "").encode())]
            self._generators[node] = np.random.RandomState(seed)
        return self._generators[node]


class Step(NamedTuple):
    """One node, ready to run: `compute` maps the `sources` slots to the `targets` slots.

    The sources are the node's inputs and then, for a node that needs them, the run's state and
    the values that its bodies capture.
    """

    node: ir.Node
    operator: str
    compute: Callable[..., Any]
    sources: tuple[int, ...]
    targets: tuple[int, ...]


class Program:
    """Steps in order, with the slots to fill before them and to read after them."""

    def __init__(
        self, steps: Sequence[Step], slots: list[Any], inputs: Sequence[int], outputs: Sequence[int]
    ) -> None:
        self._slots = slots
        self._inputs = inputs
        self._fetch_outputs = _fetcher(outputs)
        self._instructions = [
            (step.compute, _fetcher(step.sources), step.targets[0], released, step)
            for step, released in zip(steps, _release_lists(steps, outputs), strict=True)
        ]

    def run(self, state: RunState, arguments: Sequence[Any]) -> Sequence[Any]:
        slots = self._slots.copy()
        slots[STATE] = state
        for slot, argument in zip(self._inputs, arguments, strict=True):
            slots[slot] = argument
        hook = state.hook
        for compute, fetch, target, released, step in self._instructions:
            try:
                result = compute(*fetch(slots))
                if type(result) is np.ndarray and len(step.targets) == 1:
                    slots[target] = result
                else:
                    store(step, result, slots)
            except Error:
                raise
            except Exception as error:
                raise _failure(step, slots, error) from error
            if hook is not None:
                hook(step.node, _node_inputs(step, slots), [slots[slot] for slot in step.targets])
            for slot in released:
                slots[slot] = None
        return self._fetch_outputs(slots)


@dataclass(frozen=True, slots=True)
class Body:
    """A subgraph as a kernel sees it: a function from its inputs to its outputs."""

    graph: ir.Graph
    _program: Program
    _state: RunState
    _captured: Sequence[Any]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if len(inputs) != len(self.graph.inputs):
            raise ValueError(f"the body takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        return tuple(self._program.run(self._state, (*inputs, *self._captured)))


def store(step: Step, result: Any, slots: list[Any]) -> None:
    """Puts a kernel's results in their slots. NumPy's scalars become arrays of rank 0."""
    results = result if isinstance(result, tuple) else (result,)
    if len(results) < len(step.targets):
        raise ValueError(f"the node lists {len(step.targets)} outputs, but has {len(results)}")
    for slot, value in zip(step.targets, results, strict=False):
        slots[slot] = np.asarray(value) if isinstance(value, np.generic) else value
    slots[DISCARD] = None


def _fetcher(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _release_lists(steps: Sequence[Step], outputs: Sequence[int]) -> list[tuple[int, ...]]:
    """For each step, the slots that nothing after it reads."""
    live = {ABSENT, STATE, *outputs}
    lists = []
    for step in reversed(steps):
        lists.append(tuple({*step.sources, *step.targets} - live))
        live.update(step.sources)
    return lists[::-1]


def _node_inputs(step: Step, slots: list[Any]) -> list[Any]:
    return [slots[slot] for slot in takewhile(STATE.__ne__, step.sources)]


def _failure(step: Step, slots: list[Any], error: Exception) -> ExecutionError:
    given = ", ".join(map(_describe, _node_inputs(step, slots))) or "none"
    cause = str(error).strip().rstrip(".") or type(error).__name__
    return ExecutionError(f"{node_label(step.node)} ({step.operator}): {cause}. Inputs: {given}.")


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return describe_tensor(value.dtype, value.shape)
    return "omitted" if value is None else f"{type(value).__name__} of {len(value)}"
