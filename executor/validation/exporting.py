"""`export`: PyTorch's exporter, and then a comparison with the module."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from executor.conversion import as_array
from executor.validation.comparison import compare, prepare
from executor.validation.expected import ModuleCall
from executor.validation.report import Report
from executor.validation.samples import GivenSample
from interchange.errors import Error, InputError, ModelError
from interchange.extras import require
from interchange.files.storage import PathLike, as_path

_COMPARE_OPTIONS = {
    name for name, p in inspect.signature(compare).parameters.items() if p.kind is p.KEYWORD_ONLY
} - {"expected"}


class ExportError(Error):
    """An exported file does not do what its module does. `report` has the whole comparison."""

    report: Report


def export(
    module: Any,
    args: Any,
    path: PathLike,
    *,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Exports a PyTorch module, and checks the file against it at several sizes.

    The samples are the example, the example at other sizes, and inputs derived from the graph.
    A file that fails stays where it is, to be looked into.

    Args:
        module: A `torch.nn.Module`, in eval mode.
        args: The example's positional arguments, or one tensor.
        path: Where to write the model.
        kwargs: The example's keyword arguments.
        options: Those of `compare`, such as `backends`, `sizes` and `feeds` for more samples. All
            others, such as `dynamic_shapes` and `dynamo`, go to `torch.onnx.export`.

    Raises:
        ExportError: With the name of the layer at fault.
    """
    torch = require("torch", "torch")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"Only a torch.nn.Module can be exported, not {type(module).__name__}.")
    checking = {name: options.pop(name) for name in _COMPARE_OPTIONS & options.keys()}
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    # The exporters differ in how they order keywords, unless those are as the forward has them.
    order = {name: n for n, name in enumerate(inspect.signature(module.forward).parameters)}
    kwargs = dict(sorted((kwargs or {}).items(), key=lambda item: order.get(item[0], len(order))))
    leaves, structure = torch.utils._pytree.tree_flatten((args, kwargs))
    is_traced = not options.get("dynamo", True)
    kinds = (torch.Tensor, int, float) if is_traced else torch.Tensor
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, kinds)]
    names = list(options.get("input_names") or ())
    if is_traced:  # It drops the inputs that it does not need, so only names tell which are left.
        options["input_names"] = names = names + [
            f"input_{n}" for n in range(len(names), len(places))
        ]
    else:
        require("onnxscript", "torch")
    subject = ModuleCall(module)
    try:
        with subject.undisturbed():
            torch.onnx.export(
                module, args, as_path(path), kwargs=kwargs, **{"verbose": False} | options
            )
    except torch.onnx.OnnxExporterError as error:
        raise ModelError("PyTorch cannot export the module.", *str(error).splitlines()) from error

    prepared, _ = prepare(
        path, seed=checking.get("seed", 0), signature=checking.pop("signature", None)
    )
    fed = [port.name for port in prepared.inputs if port.is_required]
    if not is_traced and len(fed) != len(places):  # A dynamic integer is an input too.
        places = [
            place for place, leaf in enumerate(leaves) if type(leaf) is int or place in places
        ]
    slots = dict(zip(names if is_traced else fed, places, strict=False))
    subject.bind = _binding(
        leaves, slots, lambda flat: torch.utils._pytree.tree_unflatten(flat, structure)
    )
    example = {name: as_array(leaves[slots[name]], None, name) for name in fed if name in slots}
    samples = [GivenSample("example", example, is_example=True), checking.pop("feeds", None)]
    report = compare(prepared, subject, feeds=samples, **checking)
    if not report.ok:
        failure = ExportError(
            f"{path} is not a true copy of its module.", *str(report).splitlines()
        )
        failure.report = report
        raise failure
    return report


def _binding(
    leaves: Sequence[Any], slots: Mapping[str, int], unflatten: Callable[[list[Any]], Any]
) -> Callable[[Mapping[str, Any]], Any]:
    """Puts a sample's tensors in the places of the example's. Python numbers stay numbers."""

    def bind(tensors: Mapping[str, Any]) -> Any:
        flat = list(leaves)
        for name in slots.keys() & tensors.keys():
            is_number = isinstance(flat[slots[name]], int | float)
            flat[slots[name]] = tensors[name].item() if is_number else tensors[name]
        return unflatten(flat)

    return bind
