"""Writes the smallest failing model in the ONNX test-data layout, ready for a bug report."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from executor.validation.graphs.submodels import declare_rank
from executor.validation.results import Fault, Results
from interchange.files import atomic_folder, save
from interchange.files.copying import copy_model
from interchange.files.storage import PathLike
from interchange.tensors import to_tensor


def write_repro(report: Results, folder: PathLike) -> Fault | None:
    fault = next((fault for fault in report.faults if fault.example), None)
    if fault is None or fault.example is None:
        return None
    example = fault.example()
    model = copy_model(example.model)
    graph = model.graph
    for value in graph.outputs:  # The checker wants each output's type and rank.
        if value.type is None or value.shape is None:
            declare_rank(value, example.expected[value.name or ""])
    for name in example.feeds.keys() & graph.initializers.keys():
        del graph.initializers[name]
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    with atomic_folder(folder) as draft:
        save(model, draft / "model.onnx")
        (data := draft / "test_data_set_0").mkdir()
        for stem, ports, values in (
            ("input", inputs, example.feeds),
            ("output", graph.outputs, example.expected),
        ):
            for index, port in enumerate(ports):
                _write(data / f"{stem}_{index}.pb", port, values[port.name or ""])
        sides = "".join(f"{name}: {side}\n" for name, side in report.backends.items())
        (draft / "README.txt").write_text(f"{fault}\n\n{sides}", encoding="utf-8")
    return fault


def _write(path: Path, port: ir.Value, value: Any) -> None:
    message: Any
    if isinstance(port.type, ir.OptionalType):
        message = onnx.numpy_helper.from_optional(value, port.name)
    elif isinstance(value, list):
        message = onnx.numpy_helper.from_list(value, port.name)
    elif isinstance(value, dict):
        message = onnx.numpy_helper.from_dict(value, port.name)
    else:
        message = ir.serde.serialize_tensor(to_tensor(np.asarray(value, order="C"), port.name))
    path.write_bytes(message.SerializeToString())
