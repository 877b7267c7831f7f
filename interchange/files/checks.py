"""What must be true of a model before anything else works on it.

It is less than `onnx.checker` asks, because files in the wild break rules that do no harm.
Unknown operators pass: whether they can run depends on the backend.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import onnx
import onnx_ir as ir

from interchange.errors import ModelError, listing
from interchange.files.calls import check_calls
from interchange.files.ordering import sort_graph
from interchange.graph.constants import is_constant_node
from interchange.graph.queries import all_graphs, nested_graphs, node_label, subgraphs
from interchange.operators.schemas import attribute_types, find_schema
from interchange.operators.traits import DESCRIPTIONS

_REEXPORT = "The model is malformed: export it again, or repair the tool that edited it."
_NEWEST_RUNNABLE = 28  # The last opset of the oldest onnxruntime that we support.


def check_and_sort(model: ir.Model) -> None:
    """Sorts a model's nodes in place, and refuses one that is malformed."""
    _check_versions(model)
    if model.opset_imports:  # Without any, the file is more likely cut short.
        _add_missing_imports(model)
    roots = [model.graph, *(function.graph for function in model.functions.values())]
    for root in roots:
        opsets = {**model.opset_imports, **root.opset_imports}
        _check_graph(root, opsets, model)
        sort_graph(root)
    if model.functions:
        check_calls(model)


def check_ir_version(version: int) -> None:
    if version > onnx.IR_VERSION:
        raise ModelError(
            f"The model's IR version {version} is too new: onnx {onnx.__version__} reads up to "
            f"{onnx.IR_VERSION}. Upgrade onnx, or export the model with an older IR version."
        )


def unknown_operators(model: ir.Model) -> dict[tuple[str, str], ir.Node]:
    """The first node of each operator that neither onnx nor a function of the model defines."""
    found: dict[tuple[str, str], ir.Node] = {}
    for graph in all_graphs(model):
        for node in graph:
            opset = model.opset_imports.get(node.domain, 1)
            if not find_schema(node.domain, node.op_type, opset) and (
                node.op_identifier() not in model.functions
            ):
                found.setdefault((node.domain, node.op_type), node)
    return found


def _check_versions(model: ir.Model) -> None:
    check_ir_version(model.ir_version)
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if "ai.onnx" in imports:
            imports.setdefault("", imports.pop("ai.onnx"))
        for domain, version in imports.items():
            _check_text(domain)
            opset = f"opset {version} of the domain {domain or 'ai.onnx'!r}"
            if domain in newest and version > newest[domain]:
                raise ModelError(
                    f"The model uses {opset}, which is too new: onnx {onnx.__version__} defines "
                    f"up to {newest[domain]}. Upgrade onnx, or export with an older opset."
                )
            if not (1 if domain in newest else 0) <= version < 2**31:
                raise ModelError(f"The model imports {opset}, which cannot exist. {_REEXPORT}")


def _add_missing_imports(model: ir.Model) -> None:
    """As onnxruntime does, reads the nodes of a known domain with no import as its newest."""
    known = {domain for domain, _ in DESCRIPTIONS} | {f.domain for f in model.functions.values()}
    added: dict[str, int] = {}
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        missing = known.difference(model.opset_imports, root.opset_imports)
        for node in (node for graph in nested_graphs(root) for node in graph):
            if node.domain in missing:
                schema = find_schema(node.domain, node.op_type, _NEWEST_RUNNABLE)
                since = schema.since_version if schema else 1
                added[node.domain] = max(since, added.get(node.domain, 1))
    model.opset_imports.update(added)


def _check_graph(graph: ir.Graph, opsets: Mapping[str, int], model: ir.Model) -> None:
    definers: dict[str, str | ir.Node] = {}
    for value, definer in _definitions(graph):
        _check_text(value.name or "")
        if not value.name:
            raise ModelError(f"An input of the graph {graph.name!r} has no name. {_REEXPORT}")
        if value.name in definers:
            raise defined_twice(value.name, _describe(definers[value.name]), _describe(definer))
        definers[value.name] = definer
    for value in (*graph.inputs, *graph.outputs):
        _check_text(*(size.value or "" for size in value.shape or () if not isinstance(size, int)))
    for node in graph:
        _check_node(node, opsets, model)
        for body in subgraphs(node) if node.attributes else ():
            _check_graph(body, opsets, model)


def _definitions(graph: ir.Graph) -> Iterator[tuple[ir.Value, str | ir.Node]]:
    yield from ((value, "an input") for value in graph.inputs)
    for value in graph.initializers.values():
        if value.const_value is None:
            raise ModelError(f"The initializer {value.name!r} holds no data. {_REEXPORT}")
        if not value.is_graph_input():
            yield value, "an initializer"
    yield from ((value, node) for node in graph for value in node.outputs if value.name)


def _describe(definer: str | ir.Node) -> str:
    return definer if isinstance(definer, str) else f"{node_label(definer)} ({definer.op_type})"


def defined_twice(name: str, first: str, second: str) -> ModelError:
    return ModelError(
        f"The name {name!r} is defined twice: by {first} and by {second}. Give each tensor a "
        "name of its own, as `onnxloom repair` does."
    )


def _check_text(*names: object) -> None:
    # Protobuf hands over bytes where a string field is not valid UTF-8.
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"The name {name!r} is not valid UTF-8. {_REEXPORT}")


class _Form(NamedTuple):
    """The parts of a schema that are checked, copied out once because each access is slow."""

    inputs: range
    outputs: range
    required_inputs: tuple[tuple[int, str], ...]
    attribute_types: Mapping[str, ir.AttributeType]
    required_attributes: frozenset[str]


@cache
def _form(domain: str, op_type: str, opset: int) -> _Form | None:
    if (schema := find_schema(domain, op_type, opset)) is None:
        return None
    single = onnx.defs.OpSchema.FormalParameterOption.Single
    return _Form(
        range(schema.min_input, schema.max_input + 1),
        range(1, schema.max_output + 1),
        tuple(
            (i, formal.name) for i, formal in enumerate(schema.inputs) if formal.option == single
        ),
        attribute_types(schema),
        frozenset(name for name, formal in schema.attributes.items() if formal.required),
    )


def _check_node(node: ir.Node, opsets: Mapping[str, int], model: ir.Model) -> None:
    _check_text(node.domain, node.op_type, node.name or "", *node.attributes)
    if not node.op_type:
        raise ModelError(f"The node {node_label(node)!r} names no operator. {_REEXPORT}")
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.UNDEFINED and not attribute.is_ref():
            raise ModelError(f"{_describe(node)} has no type for {name!r}. {_REEXPORT}")
    if node.domain not in opsets:
        raise ModelError(
            f"{_describe(node)} is of the domain {node.domain or 'ai.onnx'!r}, for which the model "
            "imports no opset. The file is truncated, or its opset_import must be added."
        )
    form = _form(node.domain, node.op_type, opsets[node.domain])
    if form and node.op_identifier() not in model.functions and (fault := _fault(node, form)):
        raise ModelError(f"{_describe(node)} {fault} in opset {opsets[node.domain]}. {_REEXPORT}")


def _fault(node: ir.Node, form: _Form) -> str | None:
    inputs = list(node.inputs)
    while len(inputs) > form.inputs.start and inputs[-1] is None:
        inputs.pop()
    if len(inputs) not in form.inputs:
        return f"has {len(inputs)} inputs, but takes {_span(form.inputs)}"
    if len(node.outputs) not in form.outputs:
        return f"has {len(node.outputs)} outputs, but gives {_span(form.outputs)}"
    for position, name in form.required_inputs:
        if position >= len(inputs) or inputs[position] is None:
            return f"omits its input {name!r}, which is required"
    if is_constant_node(node) and len(node.attributes.keys() & form.attribute_types.keys()) != 1:
        return f"has the attributes {listing(node.attributes)}, but takes exactly one value"
    if missing := form.required_attributes.difference(node.attributes):
        return f"lacks the attribute {listing(sorted(missing))}, which is required"
    for name, attribute in node.attributes.items():
        expected = form.attribute_types.get(name, attribute.type)
        if attribute.type != expected and not attribute.is_ref():
            wanted = expected.name
            return f"has {attribute.type.name} for the attribute {name!r}, which must be {wanted}"
    return None if node.domain else _contradiction(node, form)


def _contradiction(node: ir.Node, form: _Form) -> str | None:
    """What no inputs could make right in a standard node, and later code would stumble over."""
    for name, attribute in node.attributes.items():
        value, count = attribute.value, len(node.outputs)
        if isinstance(value, bytes) and name != "value_string":  # That is data, and no setting.
            return f"has bytes that are not UTF-8 for the attribute {name!r}, which is invalid"
        if value is None or name not in form.attribute_types:
            continue
        if isinstance(value, ir.Graph) and len(value.outputs) < count:
            return f"has more outputs than its {name}, which is invalid"
        if name == "perm" and not _is_permutation(value):
            return f"has the perm {list(value)}, which must name each axis once"
        if name == "num_outputs" and value != count:  # onnxruntime aborts the process on this one.
            return f"has {count} outputs, which must equal its num_outputs of {value}"
    return None


def _is_permutation(axes: Sequence[int]) -> bool:
    return sorted(axis + len(axes) * (axis < 0) for axis in axes) == list(range(len(axes)))


def _span(counts: range) -> str:
    if counts.stop >= 2**31:
        return f"at least {counts.start}"
    return str(counts.start) if len(counts) == 1 else f"{counts.start} to {counts.stop - 1}"
