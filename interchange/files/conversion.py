"""Between `onnx.ModelProto` and onnx-ir, without losing what onnx-ir has no place for."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from interchange.errors import Error, ModelError
from interchange.files.checks import check_ir_version, defined_twice
from interchange.files.protos import Body, Parts, restore_maps, rewrite_for_ir
from interchange.graph.queries import all_graphs, named_values, subgraphs

_TRAINING_INFO = "onnxloom.training_info"


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """An unchecked model whose tensors still point into `proto`, which is left as it is."""
    if not proto.HasField("graph"):
        raise ModelError("The model has no graph. It is empty, truncated or not an ONNX model.")
    check_ir_version(proto.ir_version)
    parts = Parts(proto)
    for body in parts.bodies:
        _check_unique(body)
    if parts.need_rewriting():
        original, proto = proto, onnx.ModelProto()
        proto.CopyFrom(original)
        rewrite_for_ir(Parts(proto))
    with _translated_errors("read"):
        model = ir.serde.deserialize_model(proto)
        for function, source in zip(model.functions.values(), proto.functions, strict=True):
            _declare_inputs(function, source)
    if len(parts.graphs) > 1:
        _connect_outer_outputs(model)
    if proto.training_info:
        model.meta[_TRAINING_INFO] = [info.SerializeToString() for info in proto.training_info]
    return model


def serialize(model: ir.Model) -> onnx.ModelProto:
    """The message for a model. External tensors stay references."""
    with _translated_errors("written"):
        proto = ir.serde.serialize_model(model)
    restore_maps(proto)
    for info in model.meta.get(_TRAINING_INFO, ()):
        proto.training_info.add().ParseFromString(info)
    return proto


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses garbage collection, which would scan a growing graph again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _translated_errors(verb: str) -> Iterator[None]:
    def silence(_: logging.LogRecord) -> bool:
        return False  # What onnx-ir warns about is either harmless or refused by our own checks.

    logger = logging.getLogger(ir.serde.__name__)
    logger.addFilter(silence)
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None and not isinstance(cause, Error):
            cause = cause.__cause__
        if isinstance(cause, Error | MemoryError):
            raise cause from None
        detail = " ".join(str(cause).split())[:200].rstrip(".")
        raise ModelError(
            f"The model is malformed and cannot be {verb}: {detail}. Export it again."
        ) from cause
    finally:
        logger.removeFilter(silence)


def _check_unique(body: Body) -> None:
    """onnx-ir would silently keep the last of two initializers or attributes of one name."""
    if isinstance(body, onnx.GraphProto):
        definers = {info.name: "an input" for info in body.input}
        stored = [*body.initializer, *(sparse.values for sparse in body.sparse_initializer)]
    else:
        definers, stored = dict.fromkeys(body.input, "an input"), []
    for tensor in stored:
        if definers.get(tensor.name) == "an initializer":
            raise defined_twice(tensor.name, "an initializer", "another")
        definers[tensor.name] = "an initializer"
    for node in body.node:
        for name in filter(None, node.output):
            label = f"{node.name or 'a node'} ({node.op_type})"
            if name in definers:
                raise defined_twice(name, definers[name], label)
            definers[name] = label
        attributes = node.attribute
        if len(attributes) > 1 and len({a.name for a in attributes}) < len(attributes):
            raise ModelError(f"{node.name or 'A node'} ({node.op_type}) has an attribute twice.")


def _declare_inputs(function: ir.Function, source: onnx.FunctionProto) -> None:
    declared = {info.name: info for info in source.value_info}
    for value in function.inputs:
        if value.name in declared:
            ir.serde.deserialize_value_info_proto(declared[value.name], value)


def _connect_outer_outputs(model: ir.Model) -> None:
    """Adds an Identity where a subgraph returns a value of an enclosing graph directly."""
    scopes: dict[ir.Graph, dict[str, ir.Value]] = {}
    parents: dict[ir.Graph, ir.Graph] = {}
    for graph in all_graphs(model):
        scopes[graph] = named_values(graph)
        parents |= {body: graph for node in graph for body in subgraphs(node)}
        for position, output in enumerate(graph.outputs):
            name, scope = output.name or "", graph
            while name not in scopes[scope] and scope in parents:
                scope = parents[scope]
            if scope is not graph and name in scopes[scope]:
                identity = ir.Node("", "Identity", [scopes[scope][name]], outputs=[output])
                output.name = f"{name}/{graph.name}/output_{position}"
                graph.append(identity)
