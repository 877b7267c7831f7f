"""Table rows for the tests of gradient rules. Each runs with more and less known of its shapes."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest

from tests.support.gradients import assert_gradients, is_float
from tests.support.nodes import node_model

KNOWLEDGE = ("static", "dynamic", "unranked")


def normal(*shape, seed=None):
    """Distinct for each shape and seed, and the same in every run."""
    rng = np.random.default_rng([*shape, len(shape), seed or 0])
    return rng.normal(size=shape).astype(np.float32)


def positive(*shape, seed=None):
    return np.asarray(np.abs(normal(*shape, seed=seed)) + 0.5, np.float32)


def floats(*values):
    return np.array(values, np.float32)


@dataclass
class Case:
    op_type: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    fixed: tuple = ()
    """The positions of float inputs that are settings."""
    ranked: tuple = ()
    """The positions of inputs whose rank stays declared."""
    onnxruntime: bool = True
    """False where onnxruntime lacks the operator, so that only the reference runs it."""
    order: int = 2
    """The highest derivative that is checked."""

    def model(self, knowledge):
        """Static models store their settings; the others are fed them."""
        arrays = [None if x is None else np.asarray(x) for x in self.inputs]
        settings = [
            i
            for i, x in enumerate(arrays)
            if x is not None and (i in self.fixed or not is_float(x))
        ]
        stored = settings if knowledge == "static" else ()
        model, feeds = node_model(self.op_type, *arrays, constants=stored, **self.attributes)
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, True)
        model.ir_version = max(model.ir_version, 4)
        for port in model.graph.input:
            position, tensor = int(port.name[1:]), port.type.tensor_type
            if knowledge == "unranked" and position not in self.ranked:
                tensor.ClearField("shape")
            elif knowledge != "static" and position not in settings:
                for size in tensor.shape.dim:
                    size.Clear()
        return model, feeds, [name for name in feeds if int(name[1:]) not in settings]

    def check(self, knowledge):
        model, feeds, wrt = self.model(knowledge)
        order = self.order if knowledge == "dynamic" else 1
        assert_gradients(model, feeds, wrt=wrt, order=order, onnxruntime=self.onnxruntime)


def case(op_type, *inputs, fixed=(), ranked=(), onnxruntime=True, order=2, **attributes):
    """A row for one node. `outputs` and `opset` may be among the attributes; see `node_model`."""
    return Case(op_type, inputs, attributes, fixed, ranked, onnxruntime, order)


def each_case(cases):
    """Parametrises a test by `case` and `knowledge`."""
    rows = [
        pytest.param(row, knowledge, id=f"{row.op_type}-{number}-{knowledge}")
        for number, row in enumerate(cases)
        for knowledge in KNOWLEDGE
    ]
    return pytest.mark.parametrize(("case", "knowledge"), rows)
