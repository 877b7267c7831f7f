"""What one wants to know about a model that one has not seen before."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import onnx_ir as ir

from executor.ports import Port
from interchange.errors import Error
from interchange.files.checks import unknown_operators
from interchange.files.external import MappedTensor
from interchange.files.weights import byte_size, stored_tensors
from interchange.graph.constants import stored_tensor, stored_values
from interchange.graph.queries import all_graphs, all_nodes, node_label, operator_name
from interchange.graph.scopes import readable_names
from interchange.operators import traits
from interchange.signatures import Overrides, Signature
from interchange.signatures.facts import FIELDS
from interchange.signatures.recognition import Conventions
from interchange.tensors import Dim, describe_tensor
from interchange.transforms.streaming.model import plan_streaming


@dataclass(frozen=True)
class PortSummary:
    name: str
    type: str
    dtype: str | None
    shape: tuple[Dim, ...] | None
    required: bool
    meaning: Mapping[str, Mapping[str, Any]]
    """For each field of the signature that has a value, its `value` and `evidence`."""


@dataclass(frozen=True)
class Weight:
    name: str
    type: str
    dtype: str
    elements: int
    bytes: int
    readable: str | None = None
    """From the path of its layer, where its own name is made up."""


@dataclass(frozen=True)
class Summary:
    """Counts include subgraphs and function bodies. Operators and weights come largest first."""

    name: str
    producer: str
    description: str
    ir_version: int
    opsets: Mapping[str, int]
    inputs: tuple[PortSummary, ...]
    outputs: tuple[PortSummary, ...]
    nodes: int
    subgraphs: int
    functions: tuple[str, ...]
    operators: Mapping[str, int]
    weights: tuple[Weight, ...]
    external_files: tuple[str, ...]
    metadata: Mapping[str, str]
    notes: tuple[str, ...]
    streaming: Mapping[str, int | None] | None
    """The `stride`, `receptive_field` and `latency` in samples, if the model can be streamed."""


def summarize(model: ir.Model, signature: Overrides | None = None) -> Summary:
    """Describes a model without running it or reading its weights."""
    graphs, meanings = list(all_graphs(model)), Signature(model, signature)
    operators = Counter(operator_name(node) for graph in graphs for node in graph)
    files = {str(t.file.path) for t in stored_tensors(model) if isinstance(t, MappedTensor)}
    readable = readable_names(model)
    weights = (weight for graph in graphs for weight in _weights(graph, readable))
    return Summary(
        name=str(model.graph.name or ""),
        producer=f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        description=str(model.doc_string or model.graph.doc_string or ""),
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        inputs=tuple(_port(value, meanings) for value in model.graph.inputs),
        outputs=tuple(_port(value, meanings) for value in model.graph.outputs),
        nodes=operators.total(),
        subgraphs=len(graphs) - len(model.functions) - 1,
        functions=tuple(f"{f.domain}.{f.name}" for f in model.functions.values()),
        operators=dict(operators.most_common()),
        weights=tuple(sorted(weights, key=lambda weight: -weight.bytes)),
        external_files=tuple(sorted(files)),
        metadata={str(key): str(value) for key, value in model.metadata_props.items()},
        notes=tuple(_notes(model, operators)),
        streaming=_streaming(model, meanings),
    )


def _streaming(model: ir.Model, signature: Signature) -> dict[str, int | None] | None:
    try:
        declared = Conventions(model).declared
        if (timing := declared.timing) is None:
            if declared.is_framed or any(meaning.source for meaning in signature.values()):
                return None
            plan = plan_streaming(model, signature)
            if plan.is_pointwise or plan.fixed is not None:
                return None
            timing = plan.timing
    except Error:
        return None
    return {key: getattr(timing, key) for key in ("stride", "receptive_field", "latency")}


def _port(value: ir.Value, signature: Signature) -> PortSummary:
    port = Port.of(value)
    dtype = None if port.dtype is None else describe_tensor(port.dtype, ()).removesuffix("[]")
    facts = {} if value.is_initializer() else {f: signature[port.name].fact(f) for f in FIELDS}
    meaning = {field: fact._asdict() for field, fact in facts.items() if fact.value is not None}
    return PortSummary(port.name, port.describe(), dtype, port.shape, port.is_required, meaning)


def _weights(graph: ir.Graph, readable: Mapping[str, str]) -> Iterator[Weight]:
    for value in stored_values(graph):
        if (tensor := stored_tensor(value)) is not None:
            name = value.name or ""
            shape = tensor.shape.numpy()
            described = describe_tensor(tensor.dtype.numpy(), shape)
            sizes = prod(shape), byte_size(tensor)
            yield Weight(name, described, described.split("[")[0], *sizes, readable.get(name))


def _notes(model: ir.Model, operators: Mapping[str, int]) -> Iterator[str]:
    for (domain, op_type), node in unknown_operators(model).items():
        if domain != "com.microsoft":
            yield (
                f"{op_type} of the domain {domain or 'ai.onnx'!r} (node {node_label(node)!r}) is "
                "an unknown operator in this opset: running it needs a kernel of your own."
            )
    if any(name.startswith("com.microsoft.") for name in operators):
        yield "It uses onnxruntime's own com.microsoft operators, which other runtimes may lack."
    if random := sorted({node.op_type for node in all_nodes(model) if traits(node).random}):
        yield f"It draws random numbers ({', '.join(random)}), so runs differ without --seed."
    for value in model.graph.inputs:
        if not value.uses() and not value.is_graph_output() and not value.is_initializer():
            yield f"No node reads the input {value.name!r}."
