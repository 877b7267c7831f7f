"""The ONNX Backend API, over the reference executor.

The module itself is the backend, as ONNX's test runner expects:
`onnx.backend.test.BackendTest(executor.backend)`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from executor.session import Session
from interchange.errors import BackendError, Error, InputError, listing
from interchange.files import ModelLike
from interchange.tensors import onnx_type

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_SETTINGS = ("precision", "seed", "threads")


class BackendRep(base.BackendRep):
    """A model that is ready to be run many times."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._required = [port.name for port in session.inputs if not port.has_default]
        self._all = [port.name for port in session.inputs]
        self._names = [port.name for port in session.outputs]
        self._outputs = base.namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for inputs in a list, a dict, or one array."""
        results = self._session.run(_feeds(inputs, self._required, self._all))
        return self._outputs(*(results[name] for name in self._names))


class Backend(base.Backend):
    """The reference executor. Keyword arguments may set `precision`, `seed` and `threads`.

    Others are left alone, since test runners pass their own, such as tolerances.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device is the CPU, the only one that NumPy has."""
        return device.upper() in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: ModelLike, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model can be opened, with a kernel for every operator."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelLike, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Opens a model."""
        if not cls.supports_device(device):
            raise BackendError(f"The reference executor runs on the device 'CPU', not {device!r}.")
        settings = {name: kwargs[name] for name in _SETTINGS if name in kwargs}
        return BackendRep(Session(model, "reference", **settings))

    @classmethod
    def run_model(
        cls, model: ModelLike, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Opens a model and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else in the newest."""
        named = [name for name in node.input if name]
        feeds = _feeds(inputs, list(dict.fromkeys(named)), named)
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declaration(name, feed) for name, feed in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = {domain: _newest_opset(domain) for domain in ("", node.domain)}
        opsets[node.domain] = kwargs.get("opset_version", opsets[node.domain])
        imports = [helper.make_opsetid(domain, opset) for domain, opset in opsets.items()]
        model = helper.make_model(graph, opset_imports=imports)
        return cls.run_model(model, feeds, device, **kwargs)


def _feeds(inputs: Any, names: Sequence[str], all_names: Sequence[str]) -> Mapping[str, Any]:
    """Inputs by name. A list gives either `names` or `all_names`, in order."""
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    for candidates in (names, all_names):
        if len(values) == len(candidates):
            return dict(zip(candidates, values, strict=True))
    raise InputError(f"{len(values)} inputs were given for {len(names)}: {listing(names)}.")


def _declaration(name: str, feed: Any) -> onnx.ValueInfoProto:
    if isinstance(feed, np.ndarray | np.generic):
        return helper.make_tensor_value_info(name, onnx_type(feed.dtype), feed.shape)
    return helper.make_empty_tensor_value_info(name)


def _newest_opset(domain: str) -> int:
    schemas = onnx.defs.get_all_schemas()
    return max((schema.since_version for schema in schemas if schema.domain == domain), default=1)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
