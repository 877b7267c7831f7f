"""Writes a model's adapters by themselves."""

import json

import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.builder.adapted import Adapters
from interchange.errors import ModelError
from interchange.extras import require
from interchange.files import ModelLike, as_model, atomic
from interchange.files.reading import model_in
from interchange.files.storage import PathLike, as_path, scratch_folder, write_errors
from interchange.transforms.adapters.peft import adapter_files, as_peft
from interchange.transforms.weights import read_weights

FOR_ONNXRUNTIME = ".onnx_adapter"


@typechecked
def save_adapter(model: ModelLike, path: PathLike) -> None:
    """Writes the adapters of a model that comes from `lora`.

    Args:
        model: A model with adapters.
        path: A folder or a .safetensors file for PEFT, which gets its config beside it. Or an
            `.onnx_adapter` file for onnxruntime, if the model was made `swappable`.
    """
    source = as_model(model_in(model))
    if (adapters := Adapters.of(source)) is None:
        raise ModelError("The model has no adapters to save. `lora` adds them.")
    if as_path(path).suffix == FOR_ONNXRUNTIME:
        contents = {as_path(path): _for_onnxruntime(source, adapters)}
    else:
        config, tensors = as_peft(source, adapters)
        weights = require("safetensors.numpy", "hub").save(tensors, {"format": "pt"})
        text = json.dumps(config, indent=2).encode()
        contents = dict(zip(adapter_files(path), (weights, text), strict=True))
    for place, data in contents.items():
        with write_errors(place):
            place.parent.mkdir(exist_ok=True)
        with atomic(place) as file:
            file.write(data)


def _for_onnxruntime(model: ir.Model, adapters: Adapters) -> bytes:
    import onnxruntime

    if not set(adapters.weights) <= {value.name for value in model.graph.inputs}:
        raise ModelError(
            f"onnxruntime feeds an {FOR_ONNXRUNTIME} to inputs, and this model's trained weights "
            "are none. Make it with lora(..., swappable=True), and with no new head."
        )
    weights, adapter = read_weights(model, adapters.weights), onnxruntime.AdapterFormat()
    as_value = onnxruntime.OrtValue.ortvalue_from_numpy
    adapter.set_parameters({name: as_value(array) for name, array in weights.items()})
    with scratch_folder() as folder:
        adapter.export_adapter(str(folder / "adapter"))
        return (folder / "adapter").read_bytes()
