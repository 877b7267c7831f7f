"""Every version of every operator that onnx defines has a kernel that takes all it may be given."""

from inspect import Parameter

import onnx
import pytest

from executor.reference.lookup import find_kernel

SCHEMAS = onnx.defs.get_all_schemas_with_history()
OLDEST_OPSET = 7
# These have no kernel, because they are replaced when a model is planned.
REPLACED = {("", "Constant"), ("ai.onnx.preview.training", "Gradient")}


def _is_supported(schema):
    if schema.domain or schema.since_version >= OLDEST_OPSET:
        return True
    return onnx.defs.get_schema(schema.name, OLDEST_OPSET).since_version == schema.since_version


def _gaps(schema):
    opset = schema.since_version if schema.domain else max(schema.since_version, OLDEST_OPSET)
    kernel = find_kernel(schema.domain, schema.name, opset)
    if kernel is None:
        return ["no kernel"]
    parameters = kernel.signature.parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    taken = {*parameters, *["seed"] * ("rng" in parameters)}
    gaps = [] if Parameter.VAR_KEYWORD in kinds else sorted(schema.attributes.keys() - taken)
    if Parameter.VAR_POSITIONAL not in kinds:
        gaps += [
            formal.name for formal in schema.inputs[kinds.count(Parameter.POSITIONAL_OR_KEYWORD) :]
        ]
    return gaps


@pytest.mark.parametrize("domain", sorted({schema.domain for schema in SCHEMAS}))
def test_every_schema_version_resolves_to_a_kernel(domain):
    gaps = {
        f"{schema.name}-{schema.since_version}": _gaps(schema)
        for schema in SCHEMAS
        if schema.domain == domain
        and _is_supported(schema)
        and (domain, schema.name) not in REPLACED
    }
    assert gaps
    assert {operator: missing for operator, missing in gaps.items() if missing} == {}
