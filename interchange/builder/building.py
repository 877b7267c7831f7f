"""`build`: checks what a user asks for, and has it lowered."""

from collections.abc import Mapping

import onnx_ir as ir

from interchange.builder.leaves import as_value
from interchange.builder.lowering import lower
from interchange.builder.targets import check_opset
from interchange.builder.value import Operand
from interchange.errors import BuildError


def build(
    outputs: Mapping[str, Operand], *, opset: int = 18, metadata: Mapping[str, str] | None = None
) -> ir.Model:
    """The model that computes `outputs`, a mapping of names to values.

    Its inputs are those that the outputs depend on, in the order in which they were made.
    `metadata` holds pairs of strings to store in the file.
    """
    if not isinstance(outputs, Mapping) or not outputs:
        raise BuildError('build takes a mapping of output names to values, such as {"y": y}.')
    if not isinstance(metadata, Mapping | None):
        raise BuildError(f"metadata must be a mapping of strings to strings, not {metadata!r}.")
    for text in (*outputs, *(metadata or {}), *(metadata or {}).values()):
        if not isinstance(text, str):
            raise BuildError(f"Output names and metadata must be strings, but one is {text!r}.")
    if "" in outputs:
        raise BuildError("An output's name cannot be empty.")
    check_opset(opset)
    model = lower({name: as_value(value).term for name, value in outputs.items()}, opset)
    model.metadata_props.update(metadata or {})
    return model
