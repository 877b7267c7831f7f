"""Which backends work on this machine, and why the rest do not."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from executor.runtimes.base import Description, Settings, describe_runtime
from executor.runtimes.registry import backend_names, find_backend


@dataclass(frozen=True)
class BackendStatus:
    """One backend: its `description` if it works here, or else the `problem`."""

    name: str
    description: Description | None
    problem: str | None

    @property
    def usable(self) -> bool:
        return self.problem is None


def list_backends() -> list[BackendStatus]:
    """Tries every backend on a model of one node."""
    return [_status(name) for name in backend_names()]


def _status(name: str) -> BackendStatus:
    x, y = (ir.val(label, ir.DataType.FLOAT, [2]) for label in "xy")
    nodes = [ir.node("Add", [x, x], outputs=[y])]
    graph = ir.Graph([x], [y], nodes=nodes, opset_imports={"": 18}, name="trial")
    try:
        runtime = find_backend(name)(ir.Model(graph, ir_version=8), Settings())
        (result,) = runtime.run({"x": np.array([1, 2], np.float32)}, ("y",))
        if result.tolist() != [2, 4]:
            return BackendStatus(name, None, f"It doubles [1, 2] to {result.tolist()}.")
        return BackendStatus(name, describe_runtime(runtime, name), None)
    except Exception as error:  # A plugin may raise anything.
        return BackendStatus(name, None, str(error))
