"""Every operator has one description, and the descriptions are true."""

import onnx

from executor.reference import lookup, registry
from interchange.operators import traits_of
from interchange.operators.traits import DESCRIPTIONS


def shipped_kernels():
    lookup.import_kernels()
    return {
        key
        for key, versions in registry.KERNELS.items()
        for kernel in versions.values()
        if kernel.function.__module__.startswith("executor.reference.kernels")
    }


def test_every_kernel_has_a_description():
    assert shipped_kernels() - DESCRIPTIONS.keys() == set()


def test_every_description_is_of_a_real_operator():
    defined = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    assert DESCRIPTIONS.keys() == defined | shipped_kernels()


def test_an_operator_of_another_domain_shares_nothing_with_its_namesake():
    assert traits_of("Transpose").moves
    assert not traits_of("Transpose", "com.example").moves
