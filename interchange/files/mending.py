"""Reads a file that runtimes refuse for its names or its imports, and says what it corrected."""

import os
from collections import Counter
from pathlib import Path

import onnx
import onnx_ir as ir

from interchange.errors import ModelError, listing
from interchange.examples import model_path
from interchange.files.protos import Parts
from interchange.files.reading import ModelLike, as_model, from_message, read_proto, read_skeleton
from interchange.graph.naming import Names
from interchange.graph.queries import all_graphs


def read_and_mend(source: ModelLike) -> tuple[ir.Model, list[str]]:
    mended = []
    path = model_path(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    try:
        model = as_model(source)
    except ModelError:
        proto = _message(source, path)
        if not (renamed := _rename_tensors(proto)):
            raise
        model = from_message(proto.SerializeToString(), path and path.parent)
        mended.append(f"Renamed tensors that were defined twice: {listing(renamed, 4)}")
    if renamed := _rename_nodes(model):
        mended.append(f"Renamed nodes that shared a name: {listing(renamed, 4)}")
    if isinstance(source, ir.Model):
        imported = set(source.opset_imports)
    else:
        imports = (read_skeleton(path) if path else _message(source, None)).opset_import
        imported = {entry.domain for entry in imports}
    imported |= {""} if "ai.onnx" in imported else set()
    if added := sorted(name or "ai.onnx" for name in model.opset_imports.keys() - imported):
        mended.append(f"Added the missing import of {listing(added)}")
    return model, mended


def _message(source: ModelLike, path: Path | None) -> onnx.ModelProto:
    """A message that may be changed."""
    if path is None:
        own = ir.to_proto(source) if isinstance(source, ir.Model) else source
        assert isinstance(own, onnx.ModelProto)
        return onnx.ModelProto.FromString(own.SerializeToString())
    proto, weights = read_proto(path)
    for position, data in weights.items():
        proto.graph.initializer[position].raw_data = data.tobytes()
    return proto


def _rename_tensors(proto: onnx.ModelProto) -> list[str]:
    """A reader gets the latest tensor of a name, as in a program that assigns to it again."""
    graphs = Parts(proto).graphs
    given = (name for graph in graphs for name in _given_names(graph))
    names = Names(
        [*given, *(name for graph in graphs for node in graph.node for name in node.output)]
    )
    renamed: list[str] = []

    def walk(graph: onnx.GraphProto, outer: dict[str, str]) -> None:
        _drop_repeated_weights(graph, renamed)
        own = _given_names(graph)
        current, returned = outer | {name: name for name in own}, {v.name for v in graph.output}
        left = Counter(name for node in graph.node for name in filter(None, node.output))
        for node in graph.node:
            node.input[:] = [current.get(name, name) for name in node.input]
            for body in (a.g for a in node.attribute if a.HasField("g")):
                walk(body, current)
            for at, name in enumerate(node.output):
                if not name:
                    continue
                left[name] -= 1
                # The last of them keeps the name, which may be that of an output.
                is_taken = name in own or (name in outer and name not in returned)
                node.output[at] = current[name] = (
                    names.unique(name) if left[name] > 0 or is_taken else name
                )
                renamed.extend([name] * (current[name] != name))
        for output in graph.output:
            output.name = current.get(output.name, output.name)

    walk(proto.graph, {})
    return list(dict.fromkeys(renamed))


def _given_names(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.input} | {weight.name for weight in graph.initializer}


def _drop_repeated_weights(graph: onnx.GraphProto, dropped: list[str]) -> None:
    """Only true copies: of two different weights, nothing tells which is meant."""
    first = {weight.name: at for at, weight in reversed(list(enumerate(graph.initializer)))}
    for at, weight in reversed(list(enumerate(graph.initializer))):
        if first[weight.name] != at and graph.initializer[first[weight.name]] == weight:
            dropped.append(weight.name)
            del graph.initializer[at]


def _rename_nodes(model: ir.Model) -> list[str]:
    renamed = []
    for graph in all_graphs(model):
        names, seen = Names(node.name for node in graph if node.name), set()
        for node in graph:
            if node.name and node.name in seen:
                renamed.append(node.name)
                node.name = names.unique(node.name)
            seen.add(node.name)
    return list(dict.fromkeys(renamed))
