"""`extract`: the part of a model between some of its tensors."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from interchange.arguments import typechecked
from interchange.builder.expression import Term
from interchange.errors import InputError, ModelError, listing
from interchange.files import ModelLike, as_model
from interchange.graph.constants import is_fed
from interchange.graph.editing import hide_unfeedable_inputs
from interchange.graph.exposure import expose
from interchange.graph.queries import declared_shape, find_values
from interchange.transforms.inference import infer_terms


@typechecked
def extract(
    model: ModelLike, inputs: str | Sequence[str] | None, outputs: str | Sequence[str]
) -> ir.Model:
    """The part of a model that computes the tensors `outputs` from the tensors `inputs`.

    Without `inputs`, it takes those of the model's own that it needs. Weights stay weights unless
    they are named. Types and shapes that the file does not declare are inferred.
    """
    result = as_model(model)
    hide_unfeedable_inputs(result)
    graph = result.graph
    entries, exits = find_values(graph, inputs or ()), find_values(graph, outputs)
    if not exits:
        raise InputError("Name at least one output.")
    own = {*graph.inputs, *graph.outputs}
    if undeclared := [v for v in (*entries, *exits) if v not in own or v.shape is None]:
        terms = infer_terms(result)
        for value in undeclared:
            _declare(value, terms.get(value))

    interface = [value.name for value in (*graph.inputs, *graph.outputs)]
    names = [value.name or "" for value in exits]
    entries = [_as_input(graph, value) for value in entries]
    expose(result, names)
    others = [v for v in graph.inputs if v not in entries and (v.uses() or v.is_graph_output())]
    if entries and (missing := [value.name or "" for value in others if is_fed(value)]):
        raise InputError(
            f"The outputs also depend on {listing(missing)}. Add that to the inputs (--from), or "
            "cut further down."
        )
    for value in set(graph.inputs).difference(entries, others):
        graph.initializers.pop(value.name or "", None)
    graph.inputs.clear()
    graph.inputs.extend([*entries, *others])

    if interface != [value.name for value in (*graph.inputs, *graph.outputs)]:
        # What onnxloom itself notes in a file is about its inputs and outputs.
        for key in [key for key in result.metadata_props if key.startswith("onnxloom.")]:
            del result.metadata_props[key]
    graph.name = graph.name or "extract"
    return RemoveUnusedFunctionsPass()(result).model  # type: ignore[no-untyped-call]


def _declare(value: ir.Value, term: Term | None) -> None:
    """What is inferred outranks what the file declares, which fills the gaps."""
    if term is None:
        if value.type is None:
            raise ModelError(
                f"The type of {value.name!r} cannot be inferred, since an unknown or invalid node "
                "comes before it. Declare it in the model's value_info, or cut elsewhere."
            )
        return
    inferred, declared = term.type.public_shape, declared_shape(value)
    value.type = term.type.to_value(None).type
    if inferred is not None:
        known = declared if declared and len(declared) == len(inferred) else inferred
        value.shape = ir.Shape(b if a is None else a for a, b in zip(inferred, known, strict=True))


def _as_input(graph: ir.Graph, value: ir.Value) -> ir.Value:
    """An input that takes a tensor's name and readers. Its node may still give other outputs."""
    if value.is_graph_input():
        return value
    fed = ir.Value(name=value.name, type=value.type, shape=value.shape, doc_string=value.doc_string)
    value.replace_all_uses_with(fed, replace_graph_outputs=True)
    value.name = f"{value.name} (unused)"
    graph.inputs.append(fed)
    return fed
