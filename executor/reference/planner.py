"""Turns a graph into a program once, so that a run does nothing but call kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.binding import bind
from executor.reference.checks import check_node, check_types, within_size_limit
from executor.reference.lookup import describe_unknown_operators, kernel_for
from executor.reference.optimizer import optimized
from executor.reference.precision import widen, widen_attributes, widening, widening_inputs
from executor.reference.program import Program, RunState, Subgraph
from executor.reference.registry import Kernel
from executor.reference.steps import ABSENT, DISCARD, STATE, Step
from interchange.errors import Error, ModelError
from interchange.files.conversion import collector_paused
from interchange.graph.extraction import ancestors
from interchange.graph.queries import captured_values, node_label, resolved_attributes
from interchange.limits import check_deadline
from interchange.operators import traits, traits_of
from interchange.operators.schemas import (
    attribute_value,
    constant_array,
    default_attributes,
    find_schema,
)
from interchange.tensors import Array, to_array

_LARGE_WEIGHT = 2**16  # Elements.


class _UnknownOperatorError(Error):
    """Stops planning, so that all such operators can be listed at once."""


@dataclass(frozen=True)
class _Scope:
    """What the nodes of a graph or of one call to a function are read against."""

    opsets: Mapping[str, int]
    arguments: Mapping[str, ir.Attr] = field(default_factory=dict)


class Planner:
    """Plans the graphs of one model. Its programs share one copy of each weight.

    A `frugal` one keeps no large weight in float64, but widens it for each use.
    """

    def __init__(self, model: ir.Model, *, float64: bool, frugal: bool = False) -> None:
        self.model = model
        self.float64 = float64
        self.frugal = frugal and float64
        self._weights: dict[ir.Value, Array] = {}
        self._functions: dict[tuple[Any, ...], Program] = {}

    def plan(
        self, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value], *, optimize: bool
    ) -> Program:
        """A program for part of the main graph. Unless optimised, each node is one step."""
        planner = _GraphPlanner(self, _Scope(self.model.opset_imports), optimize)
        try:
            with collector_paused():
                return planner.plan(self.model.graph, inputs, outputs)
        except _UnknownOperatorError:
            raise ModelError(describe_unknown_operators(self.model)) from None

    def plan_function(self, function: ir.Function, scope: _Scope, optimize: bool) -> Program:
        """Calls with the same arguments share a program, so that nesting does not multiply work."""
        arguments = frozenset((name, id(attr)) for name, attr in scope.arguments.items())
        key = (function.identifier(), frozenset(scope.opsets.items()), arguments, optimize)
        if key not in self._functions:
            planner = _GraphPlanner(self, scope, optimize)
            self._functions[key] = planner.plan(function.graph, function.inputs, function.outputs)
        return self._functions[key]

    def initializer(self, value: ir.Value) -> Array:
        if (tensor := value.const_value) is None:
            raise ModelError(f"Nothing in the model defines the tensor {value.name!r}.")
        return self.weight(value, lambda: to_array(tensor))

    def weight(self, value: ir.Value, read: Callable[[], Array]) -> Array:
        if value not in self._weights:
            self._weights[value] = _read_only(widen(read()) if self.float64 else read())
        return self._weights[value]


class _GraphPlanner:
    """The slots and steps of one graph, while they are laid out."""

    def __init__(self, planner: Planner, scope: _Scope, optimize: bool) -> None:
        self._planner = planner
        self._scope = scope
        self._optimize = optimize
        self._slot_of: dict[ir.Value, int] = {}
        self._slots: list[Any] = [None] * (DISCARD + 1)
        self._constant_slots = {ABSENT}
        self._steps: list[Step] = []

    def plan(
        self, graph: ir.Graph, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
    ) -> Program:
        input_slots = [self._new_slot(value) for value in inputs]
        for node in ancestors(graph, outputs):
            check_deadline()
            try:
                self._add(node)
            except Error:
                raise
            except Exception as error:
                raise ModelError(f"{node_label(node)} ({node.op_type}): {error}.") from error
        output_slots = [self._slot(value) for value in outputs]
        steps = self._steps
        if self._optimize:
            constants = {slot: self._slots[slot] for slot in self._constant_slots}
            steps = optimized(steps, constants, output_slots, self._planner.float64)
        return Program(steps, self._slots, input_slots, output_slots, float64=self._planner.float64)

    def _new_slot(self, value: ir.Value) -> int:
        self._slot_of[value] = len(self._slots)
        self._slots.append(None)
        return self._slot_of[value]

    def _set_constant(self, value: ir.Value, constant: Any) -> None:
        slot = self._new_slot(value)
        self._slots[slot] = constant
        self._constant_slots.add(slot)

    def _slot(self, value: ir.Value | None) -> int:
        if value is None:
            return ABSENT
        if value not in self._slot_of:
            self._set_constant(value, self._planner.initializer(value))
        return self._slot_of[value]

    def _add(self, node: ir.Node) -> None:
        inputs = _without_trailing(node.inputs)
        narrow = self._narrow_weights(node)
        sources = tuple(narrow.get(place) or self._slot(v) for place, v in enumerate(inputs))
        outputs: Sequence[ir.Value | None] = [v if v.name else None for v in node.outputs]
        if node.op_type != "Split":  # Its unnamed outputs still take their share.
            outputs = _without_trailing(outputs)
        opset = self._scope.opsets.get(node.domain)
        if opset is None:
            raise ValueError(f"the model imports no opset for the domain {node.domain!r}")
        schema = find_schema(node.domain, node.op_type, opset)
        attributes: dict[str, Any] = {}

        if function := self._planner.model.functions.get(node.op_identifier()):
            schema = None
            compute, sources = self._call_function(node, function, sources)
        elif node.op_identifier() == ("", "Constant", ""):
            compute = self._read_constant(node)
        elif kernel := kernel_for(node, opset):
            attributes = self._decoded_attributes(node)
            if schema:
                check_node(schema, inputs, attributes)
                attributes = {**default_attributes(schema), **attributes}
            compute, sources = self._call_kernel(node, kernel, attributes, sources, len(outputs))
            if narrow and traits(node).moves != [0]:  # Of a table, only what is picked is widened.
                compute = widening_inputs(compute, narrow)
        else:
            raise _UnknownOperatorError

        operator = f"{node.op_type}-{schema.since_version}" if schema else node.op_type
        targets = tuple(DISCARD if value is None else self._new_slot(value) for value in outputs)
        kind = node.op_type if schema and not node.domain else ""
        facts = traits_of(kind)
        if facts.broadcasts and sum(not self._is_one_number(slot) for slot in sources) > 1:
            compute = within_size_limit(facts, compute, len(sources))
        step = Step(node, operator, compute, sources, targets, kind, schema, attributes)
        if not (self._optimize and self._fold(step)):
            self._steps.append(step)

    def _narrow_weights(self, node: ir.Node) -> dict[int, int]:
        """For the position of each weight that keeps its type, a slot that counts as varying."""
        slots = {}
        if self._planner.frugal and node.op_identifier() not in self._planner.model.functions:
            for place, value in enumerate(node.inputs):
                tensor = value.const_value if value and value.is_initializer() else None
                if tensor and tensor.size >= _LARGE_WEIGHT and value not in self._slot_of:
                    slots[place] = len(self._slots)
                    self._slots.append(_read_only(to_array(tensor)))
        return slots

    def _is_one_number(self, slot: int) -> bool:
        return isinstance(self._slots[slot], np.ndarray) and self._slots[slot].size == 1

    def _fold(self, step: Step) -> bool:
        """Runs a step now, if all that it reads is constant."""
        if not self._constant_slots.issuperset(step.sources):
            return False
        try:
            inputs = step.inputs(self._slots)
            if step.schema:
                check_types(step.schema, inputs, float64=self._planner.float64)
            step.store(step.compute(*inputs), self._slots)
        except Exception:
            return False  # It may lie in a branch that never runs; if it does run, it fails then.
        for slot in step.targets:
            if isinstance(self._slots[slot], np.ndarray):
                self._slots[slot].flags.writeable = False
        self._constant_slots.update(step.targets)
        return True

    def _decoded_attributes(self, node: ir.Node) -> dict[str, Any]:
        return {
            name: attribute_value(attr)
            for name, attr in resolved_attributes(node, self._scope.arguments).items()
        }

    def _read_constant(self, node: ir.Node) -> Callable[[], Array]:
        # A function's constant may come from an attribute, and so differ from call to call.
        shared = not any(attribute.is_ref() for attribute in node.attributes.values())
        key = node.outputs[0] if shared else ir.Value()
        array = self._planner.weight(key, lambda: constant_array(self._decoded_attributes(node)))
        return lambda: array

    def _call_function(
        self, node: ir.Node, function: ir.Function, sources: tuple[int, ...]
    ) -> tuple[Callable[..., Any], tuple[int, ...]]:
        opsets = {**self._scope.opsets, **function.opset_imports}
        scope = _Scope(
            opsets, {**function.attributes, **resolved_attributes(node, self._scope.arguments)}
        )
        program = self._planner.plan_function(function, scope, self._optimize)
        if len(sources) > len(function.inputs):
            raise ValueError(
                f"the function takes {len(function.inputs)} inputs, not {len(sources)}"
            )
        omitted = (ABSENT,) * (len(function.inputs) - len(sources))

        def compute(*arguments: Any) -> tuple[Any, ...]:
            return tuple(program.run(arguments[-1], arguments[:-1]))

        return compute, (*sources, *omitted, STATE)

    def _call_kernel(
        self,
        node: ir.Node,
        kernel: Kernel,
        attributes: dict[str, Any],
        sources: tuple[int, ...],
        output_count: int,
    ) -> tuple[Callable[..., Any], tuple[int, ...]]:
        float64 = self._planner.float64
        is_random = "rng" in kernel.signature.parameters
        seed = attributes.pop("seed", None) if is_random else None
        graphs = {name: a for name, a in attributes.items() if isinstance(a, ir.Graph)}
        bound = bind(
            kernel,
            widen_attributes(node.domain, attributes) if float64 else attributes,
            {"output_count": output_count, "float_type": np.dtype("f8" if float64 else "f4")},
            [self._slots[slot] if slot in self._constant_slots else None for slot in sources],
        )
        compute = widening(bound) if float64 else bound
        if not graphs and not is_random:
            return compute, sources

        captured = list(dict.fromkeys(v for body in graphs.values() for v in captured_values(body)))
        varying = [value for value in captured if self._slot(value) not in self._constant_slots]
        programs = {name: self._plan_body(body, captured, varying) for name, body in graphs.items()}
        defaults = {name: self._default_inputs(body) for name, body in graphs.items()}
        count = len(sources)

        def compute_with_state(*arguments: Any) -> Any:
            state: RunState = arguments[count]
            named: dict[str, Any] = {
                name: Subgraph(graphs[name], program, state, arguments[count + 1 :], defaults[name])
                for name, program in programs.items()
            }
            if is_random:
                named["rng"] = state.generator(node, seed)
            return compute(*arguments[:count], **named)

        return compute_with_state, (*sources, STATE, *map(self._slot, varying))

    def _plan_body(
        self, body: ir.Graph, captured: Sequence[ir.Value], varying: Sequence[ir.Value]
    ) -> Program:
        planner = _GraphPlanner(self._planner, self._scope, self._optimize)
        for value in set(captured).difference(varying):
            planner._set_constant(value, self._slots[self._slot(value)])
        return planner.plan(body, [*body.inputs, *varying], body.outputs)

    def _default_inputs(self, body: ir.Graph) -> list[Array]:
        last = takewhile(ir.Value.is_initializer, reversed(body.inputs))
        return [self._planner.initializer(value) for value in last][::-1]


def _without_trailing(values: Sequence[ir.Value | None]) -> Sequence[ir.Value | None]:
    """Drops the omitted values at the end of a list of inputs or outputs."""
    count = len(values)
    while count and values[count - 1] is None:
        count -= 1
    return values[:count]


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
