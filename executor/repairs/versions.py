"""Versions that every backend takes."""

from collections.abc import Sequence
from contextlib import suppress

import onnx_ir as ir

from executor.repairs.changes import Change
from executor.validation.against_runtimes.candidate import Candidate
from interchange.builder.targets import ir_version
from interchange.errors import ModelError
from interchange.files.copying import copy_model
from interchange.graph.queries import all_nodes
from interchange.operators.schemas import find_schema
from interchange.transforms.opsets import OLDEST_TARGET, set_opset


def lower_versions(
    model: ir.Model, candidates: Sequence[Candidate]
) -> tuple[ir.Model, list[Change]]:
    """The model at the newest versions that they take, or as it is if there are none."""

    def is_taken(opsets: dict[str, int], version: int) -> bool:
        return all(each.version_problem(opsets, version) is None for each in candidates)

    if is_taken(dict(model.opset_imports), model.ir_version):
        return model, []
    opsets = {domain: _least(model, domain) for domain in model.opset_imports if domain}
    used = {node.domain for node in all_nodes(model)}
    opsets = {domain: version for domain, version in opsets.items() if domain in used}
    own = model.opset_imports.get("", OLDEST_TARGET)
    for opset in range(max(own, OLDEST_TARGET), OLDEST_TARGET - 1, -1):
        wanted = opsets | {"": opset}
        version = min(model.ir_version, max(ir_version(wanted), 8 if model.functions else 4))
        if is_taken(wanted, version):
            with suppress(ModelError):  # A node may need the newer opset.
                set_opset(lowered := copy_model(model), opset)
                lowered.opset_imports.clear()
                lowered.opset_imports.update(wanted)
                lowered.ir_version = version
                before, after = (_describe(each) for each in (model, lowered))
                return lowered, [Change(f"Written with {after}, in place of {before}")]
            break
    return model, []


def _least(model: ir.Model, domain: str) -> int:
    """The oldest version of a domain in which its nodes mean what they do now."""
    version = model.opset_imports[domain]
    schemas = [
        find_schema(domain, n.op_type, version) for n in all_nodes(model) if n.domain == domain
    ]
    return max((schema.since_version if schema else version for schema in schemas), default=version)


def _describe(model: ir.Model) -> str:
    opsets = (
        f"{domain} {version}".strip() for domain, version in sorted(model.opset_imports.items())
    )
    return f"opset {', '.join(opsets)} and IR version {model.ir_version}"
