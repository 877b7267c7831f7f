"""A planned graph, and the loop that runs it."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from executor.reference.checks import check_types
from executor.reference.failures import failure
from executor.reference.steps import ABSENT, DISCARD, STATE, Step
from interchange.graph.queries import node_label
from interchange.limits import check_deadline

# Called after a node with its inputs and outputs. Assigning to the list replaces an output.
Hook: TypeAlias = Callable[[ir.Node, Sequence[Any], list[Any]], None]


class Stopwatch:
    """Stands in for a hook, to time the steps of the plan that runs when there is no hook."""

    def __init__(self) -> None:
        self.laps: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self._last = perf_counter()

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.lap(node, node.op_type)

    def restart(self) -> None:
        self._last = perf_counter()

    def lap(self, node: ir.Node, operator: str) -> None:
        seconds = perf_counter() - self._last
        self.laps[node_label(node), operator].append(seconds)
        self.restart()


@dataclass(slots=True)
class RunState:
    """What belongs to one run, and is shared by the subgraphs that it enters."""

    seed: int | None = None
    hook: Hook | None = None
    has_deadline: bool = False
    has_new_types: bool = False
    """Whether the feeds may have other element types than in earlier runs."""
    hook_error: Exception | None = None
    """What the hook raised. The nodes around a body pass it on, and do not take it for theirs."""
    _generators: dict[ir.Node, np.random.RandomState] = field(default_factory=dict)

    def generator(self, node: ir.Node, node_seed: float | None) -> np.random.RandomState:
        """A node's own stream of draws, which other nodes and their order do not affect."""
        if node not in self._generators:
            name = zlib.crc32((node.outputs[0].name or "").encode())
            entropy = None if self.seed is None else [self.seed % 2**32, name]
            # The node tests pin NumPy's old generator for a node's own seed. It is slow to start.
            seed = np.random.PCG64(entropy) if node_seed is None else int(node_seed) % 2**32
            self._generators[node] = np.random.RandomState(seed)
        return self._generators[node]


class Program:
    """Steps in order, with the slots to fill before them and to read after them."""

    def __init__(
        self,
        steps: Sequence[Step],
        slots: list[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        *,
        float64: bool = False,
    ) -> None:
        read = {slot for step in steps for slot in step.sources}.union(outputs)
        self._slots = [value if slot in read else None for slot, value in enumerate(slots)]
        self._inputs = inputs
        self._fetch_outputs = _fetcher(outputs)
        self._float64 = float64
        self._types_checked = False
        self._instructions = [
            (step.compute, _fetcher(step.sources), _only(step.targets), released, step)
            for step, released in zip(steps, _release_lists(steps, outputs), strict=True)
        ]

    def run(self, state: RunState, arguments: Sequence[Any]) -> Sequence[Any]:
        slots = self._slots.copy()
        slots[STATE] = state
        for slot, argument in zip(self._inputs, arguments, strict=True):
            slots[slot] = argument
        # Element types follow from those of the feeds, so one complete run checks them for all.
        checks_types = state.has_new_types or not self._types_checked
        watched = checks_types or state.has_deadline or state.hook is not None
        array = np.ndarray
        for compute, fetch, target, released, step in self._instructions:
            try:
                if watched:
                    self._before(step, slots, checks_types)
                result = compute(*fetch(slots))
                if target and type(result) is array:
                    slots[target] = result
                else:
                    step.store(result, slots)
            except Exception as error:
                if error is state.hook_error:
                    raise
                if worded := failure(step, step.inputs(slots), error):
                    raise worded from error
                raise
            if watched and state.hook is not None:
                try:
                    _report(state.hook, step, slots)
                except Exception as error:
                    state.hook_error = error
                    raise
            for slot in released:
                slots[slot] = None
        self._types_checked = True
        return self._fetch_outputs(slots)

    def _before(self, step: Step, slots: list[Any], checks_types: bool) -> None:
        check_deadline()
        if checks_types and step.schema:
            check_types(step.schema, step.inputs(slots), float64=self._float64)


@dataclass(slots=True)
class Subgraph:
    """A subgraph as a kernel sees it: a function from its inputs to its outputs."""

    graph: ir.Graph
    _program: Program
    _state: RunState
    _captured: Sequence[Any]
    _defaults: Sequence[Any]
    """The values of the last inputs. Before IR 4, a body lists its initializers among them."""

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if missing := len(self.graph.inputs) - len(inputs):
            if not 0 < missing <= len(self._defaults):
                required = len(self.graph.inputs) - len(self._defaults)
                raise ValueError(f"the body takes {required} inputs, not {len(inputs)}")
            inputs += tuple(self._defaults[-missing:])
        return tuple(self._program.run(self._state, (*inputs, *self._captured)))

    def probe(self, *inputs: Any) -> tuple[Any, ...]:
        """A trial run, which no hook sees and which uses up no random draws."""
        return replace(self, _state=replace(self._state, hook=None, _generators={}))(*inputs)


def subprogram(
    parts: Sequence[Step],
    constants: Mapping[int, Any],
    sources: Sequence[int],
    *,
    float64: bool = False,
) -> Program:
    """The steps as a program of their own, with slots numbered afresh so that it stays small."""
    used = [*range(DISCARD + 1), *(slot for p in parts for slot in (*p.sources, *p.targets))]
    number = {slot: index for index, slot in enumerate(dict.fromkeys(used))}
    steps = [
        part._replace(
            sources=tuple(map(number.__getitem__, part.sources)),
            targets=tuple(map(number.__getitem__, part.targets)),
        )
        for part in parts
    ]
    slots = [constants.get(slot) for slot in number]
    return Program(
        steps, slots, [number[slot] for slot in sources], steps[-1].targets, float64=float64
    )


def _report(hook: Hook, step: Step, slots: list[Any]) -> None:
    if isinstance(hook, Stopwatch):
        hook.lap(step.node, step.node.op_type if step.schema else step.operator)
    else:
        outputs = [slots[slot] for slot in step.targets]
        hook(step.node, step.inputs(slots), outputs)
        step.store(tuple(outputs), slots)


def _only(slots: Sequence[int]) -> int | None:
    return slots[0] if len(slots) == 1 else None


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
