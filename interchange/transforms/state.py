"""Exposes the state that a model's recurrent layers keep to themselves."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.errors import ModelError
from interchange.files import ModelLike, as_model
from interchange.graph.constants import is_fed, stored_tensor
from interchange.graph.flow import first_output
from interchange.graph.inlining import inline_functions
from interchange.graph.moves import moves, origins, sources
from interchange.graph.naming import Names
from interchange.graph.queries import all_nodes, named_values, node_label
from interchange.operators import traits
from interchange.signatures.streaming import Declaration, read_declaration
from interchange.tensors import to_tensor


def expose_state(model: ModelLike) -> ir.Model:
    """The model with the state of its forward LSTM, GRU and RNN nodes as inputs and outputs.

    Layer k gets the inputs `h_k` and `c_k`, which start at zero, and the outputs `h_k_next` and
    `c_k_next`. The pairs are stored in the metadata. `Stream` checks at its first step that no
    other node looks across time.
    """
    result = as_model(model)
    if result.functions:
        inline_functions(result)
    cells = [node for node in all_nodes(result) if not node.domain and traits(node).states]
    if not cells:
        raise ModelError("The model has no LSTM, GRU or RNN node, so no state to expose.")
    for cell in cells:
        check_forward(cell)
        if cell.graph is not result.graph:
            raise _refusal(cell, "lies inside an If, Loop or Scan, whose state cannot be reached")
    exposer = _Exposer(result.graph)
    for number, cell in enumerate(cells):
        for letter, source, target in traits(cell).states:
            exposer.expose(cell, f"{letter}_{number}", source, target)
    declared = read_declaration(result) or Declaration()
    declared = replace(declared, state={**declared.state, **exposer.pairs}, rewritten=True)
    result.metadata_props.update(declared.metadata())
    return result


def _refusal(cell: ir.Node, reason: str) -> ModelError:
    return ModelError(
        f"The model cannot be streamed: its {cell.op_type} {node_label(cell)!r} {reason}. Run "
        "whole sequences, or treat each frame alone with --no-state (state={})."
    )


def check_forward(cell: ir.Node) -> None:
    """Refuses a cell that reads its sequence from the end."""
    direction = cell.attributes.get_string("direction", "forward")
    if direction != "forward":
        raise _refusal(cell, f"is {direction}, so each result depends on later samples")


def _is_zero(value: ir.Value) -> bool:
    def holds_zeros(source: ir.Value) -> bool:
        node = source.producer()
        if node is not None and node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value")
            return fill is None or not fill.numpy().any()
        tensor = stored_tensor(source)
        return tensor is not None and not tensor.numpy().any()

    return all(map(holds_zeros, origins(value)))


class _Exposer:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        inner = (value.name or "" for node in graph.all_nodes() for value in node.outputs)
        self._names = Names([*named_values(graph), *inner])
        self.pairs: dict[str, str] = {}

    def expose(self, cell: ir.Node, stem: str, source: int, target: int) -> None:
        cell.resize_inputs(max(len(cell.inputs), source + 1))
        cell.resize_outputs(max(len(cell.outputs), target + 1))
        initial, final = cell.inputs[source], cell.outputs[target]
        final.name = final.name or self._names.unique(f"{stem}_final")
        if initial is not None and any(map(is_fed, sources(initial))):
            self._return_fed_state(cell, initial, final)
            return
        state = self._carried(cell, stem)
        self._return(cell, state, "Identity", final)
        if initial is not None and not _is_zero(initial):
            state = self._with_first_state(cell, stem, state, initial)
        cell.replace_input_with(source, state)

    def _with_first_state(
        self, cell: ir.Node, stem: str, state: ir.Value, initial: ir.Value
    ) -> ir.Value:
        """A learned first state applies until a flag, which starts at zero, has become one.

        Saved streams hold a digest of these very nodes and names, so the builder cannot write them.
        """
        names = (f"{first_output(cell).name}/{stem}_{number}" for number in count())

        def add(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
            result = ir.Value(name=next(names))
            cell.prepend(ir.node(op_type, inputs, attributes, outputs=[result], name=result.name))
            return result

        started = self._carried(cell, f"{stem}_started")
        one = add("Constant", value=to_tensor(np.ones((), _element_type(cell).numpy())))
        self._return(cell, started, "Pow", one, started)
        return add("Add", state, add("Mul", initial, add("Sub", one, started)))

    def _return_fed_state(self, cell: ir.Node, initial: ir.Value, final: ir.Value) -> None:
        """The model already takes this state. It may or may not give it back."""
        if not all(map(is_fed, origins(initial))):
            raise _refusal(cell, "computes its first state from the inputs, at every run")
        if any(final in origins(output) for output in self._graph.outputs):
            return
        if not initial.is_graph_input():
            raise _refusal(cell, "takes its state as part of an input, but does not return it")
        self._return(cell, initial, "Identity", final)

    def _carried(self, cell: ir.Node, stem: str) -> ir.Value:
        recurrence, x = cell.inputs[2], cell.inputs[0]
        size = cell.attributes.get_int("hidden_size")
        if size is None and recurrence is not None and recurrence.shape:
            size = recurrence.shape[2]
        batch_first = cell.attributes.get_int("layout", 0)
        batch = x.shape[0 if batch_first else 1] if x is not None and x.shape else None
        rows = batch if isinstance(batch, int) and batch > 0 else None
        shape = ir.Shape([rows, 1, size] if batch_first else [1, rows, size])
        value = ir.Value(
            name=self._names.unique(stem), type=ir.TensorType(_element_type(cell)), shape=shape
        )
        self._graph.inputs.append(value)
        return value

    def _return(self, cell: ir.Node, state: ir.Value, op_type: str, *inputs: ir.Value) -> None:
        name = self._names.unique(f"{state.name}_next")
        output = ir.Value(name=name, type=state.type, shape=state.shape and state.shape.copy())
        cell.append(ir.node(op_type, inputs, outputs=[output], name=name))
        self._graph.outputs.append(output)
        self.pairs[state.name or ""] = name


def _element_type(cell: ir.Node) -> ir.DataType:
    """That of the cell's weights, which may be rearranged or cast on their way to it."""
    assert cell.inputs[1] is not None
    uncast = origins(cell.inputs[1], lambda node, at: moves(node, at) and not traits(node).converts)
    for value in (cell.inputs[0], cell.inputs[1], *uncast):
        if value is None:
            continue
        node = value.producer()
        if node is not None and traits(node).converts and "to" in node.attributes:
            return ir.DataType(node.attributes["to"].as_int())
        tensor = stored_tensor(value)
        if dtype := tensor.dtype if tensor is not None else value.dtype:
            return dtype
    return ir.DataType.FLOAT
