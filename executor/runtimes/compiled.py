"""What the runtimes share that compile a model for fixed inputs and outputs."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
import onnx_ir as ir

from executor.runtimes.base import VERBATIM, Settings
from executor.runtimes.narrow import is_narrow
from interchange.errors import BackendError, ExecutionError, listing
from interchange.files.conversion import collector_paused
from interchange.files.copying import copy_model
from interchange.files.handover import SerializedModel
from interchange.graph.exposure import expose
from interchange.graph.queries import all_nodes, is_random, node_label
from interchange.operators import traits
from interchange.tensors import Array

Compiled = TypeVar("Compiled")
_NOTHING: frozenset[str] = frozenset()


class CompilingRuntime(ABC, Generic[Compiled]):
    """Compiles the model as it is, and a variant for each other set of outputs asked for."""

    def __init__(self, model: ir.Model, settings: Settings) -> None:
        self._model = model
        self._seed = settings.seed
        self._declared = tuple(value.name or "" for value in model.graph.outputs)
        self._defaults = frozenset(v.name or "" for v in model.graph.inputs if v.is_initializer())
        # Their generators cannot be rewound, so repeating the draws takes a fresh start.
        self._restarts = settings.seed is not None and any(map(is_random, all_nodes(model)))
        self._variant = lru_cache(maxsize=0 if self._restarts else 4)(self._compile_variant)
        self._whole = self._compile_variant(_NOTHING, _NOTHING)

    @abstractmethod
    def _compile(self, model: ir.Model) -> Compiled:
        """Compiles a model. It may modify one that has a node which it `_rewrites`."""

    def _rewrites(self, node: ir.Node) -> bool:
        return False

    def _compiled_for(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Compiled:
        overridden = self._defaults.intersection(feeds) if self._defaults else _NOTHING
        inner = outputs != self._declared and not set(outputs).issubset(self._declared)
        if inner or overridden or self._restarts:
            return self._variant(frozenset(outputs) if inner else _NOTHING, overridden)
        return self._whole

    def _compile_variant(self, outputs: frozenset[str], overridden: frozenset[str]) -> Compiled:
        nodes = list(all_nodes(self._model))
        is_variant = outputs or overridden or self._restarts
        is_tidy = VERBATIM in self._model.meta or _is_tidy(self._model, nodes)
        if not is_variant and is_tidy and not any(map(self._rewrites, nodes)):
            return self._compile(self._model)  # A copy would take as long as compiling it.
        with collector_paused():
            model = copy_model(self._model)
            for name in overridden:
                del model.graph.initializers[name]
            if outputs:
                expose(model, sorted(outputs))
            _tidy(model)
            if self._seed is not None:
                _seed_nodes(model, self._seed)
        return self._compile(model)


def bytes_or_path(serialized: SerializedModel) -> bytes | str:
    """A writable model as bytes, or where it has external data as the path of a file."""
    if serialized.folder is None:
        return serialized.proto.SerializeToString()
    path = serialized.folder / "model.onnx"
    path.write_bytes(serialized.proto.SerializeToString())
    return str(path)


def take_flag(options: dict[str, Any], name: str, default: bool) -> bool:
    """Removes a yes-or-no option, which the command line passes as text."""
    value = options.pop(name, default)
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise BackendError(f"The option {name!r} is true or false, not {value!r}.")
    return str(value).lower() in ("true", "1")


def check_plain(backend: str, settings: Settings) -> bool:
    """Refuses what a runtime without settings cannot honour. Returns whether workarounds are on."""
    options = dict(settings.options)
    workarounds = take_flag(options, "workarounds", True)
    if given := [*options, *filter(None, (settings.device, settings.precision))]:
        raise BackendError(
            f"The {backend} backend does not take {listing(given)}. It has one device, and "
            "computes in the model's own types."
        )
    return workarounds


def numeric_feed(runtime: str, name: str, feed: Any) -> Array:
    """A feed for a runtime whose bindings pass only NumPy's own numbers."""
    if not isinstance(feed, np.ndarray) or feed.dtype.kind not in "biuf" or is_narrow(feed.dtype):
        raise ExecutionError(
            f"{runtime} cannot be given the input {name!r}: it takes only tensors of NumPy's "
            "numeric types. Use the 'cpu' backend."
        )
    return np.asarray(feed, order="C")


def _is_tidy(model: ir.Model, nodes: list[ir.Node]) -> bool:
    names = {node.name for node in nodes if node.name}
    return len(names) == len(nodes) and not _unused_domains(model, nodes)


def _tidy(model: ir.Model) -> None:
    """Names nodes so that errors can, and drops imports that could only get the model refused."""
    nodes = list(all_nodes(model))
    names: set[str] = set()
    for number, node in enumerate(nodes):
        label = node_label(node)
        node.name = f"{label} #{number}" if label in names else label
        names.add(node.name)
    for domain in _unused_domains(model, nodes):
        del model.opset_imports[domain]


def _unused_domains(model: ir.Model, nodes: list[ir.Node]) -> set[str]:
    return model.opset_imports.keys() - {node.domain for node in nodes} - {"", "ai.onnx"}


def _seed_nodes(model: ir.Model, seed: int) -> None:
    for node in filter(is_random, all_nodes(model)):
        if "seed" not in node.attributes:
            # The attribute is a float32, and some runtimes read 0 as "no seed".
            own = zlib.crc32(f"{seed} {node.name}".encode()) % (2**24 - 1) + 1
            kind = ir.AttrFloat32 if traits(node).random else ir.AttrInt64  # Dropout's is whole.
            node.attributes.add(kind("seed", own))
