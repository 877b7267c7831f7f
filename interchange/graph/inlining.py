"""Replaces calls to a model's functions with their bodies."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from interchange.errors import ModelError
from interchange.operators.schemas import find_schema


def inline_functions(model: ir.Model) -> None:
    """Works in place. A function may import another opset, if that changes none of its nodes."""
    for function in model.functions.values():
        for domain, own in function.opset_imports.items():
            version = model.opset_imports.setdefault(domain, own)
            for node in function.all_nodes() if version != own else ():
                schemas = (find_schema(domain, node.op_type, opset) for opset in (own, version))
                if node.domain == domain and len({s and s.since_version for s in schemas}) > 1:
                    raise ModelError(
                        f"The function {function.name!r} imports opset {own} and the model opset "
                        f"{version}, and {node.op_type} differs between them. Export both at one."
                    )
            function.opset_imports[domain] = version
    InlinePass()(model)
