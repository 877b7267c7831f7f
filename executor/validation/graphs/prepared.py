"""A model, made ready to be looked into."""

import os
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import onnx
import onnx_ir as ir

from executor.feeds import FeedChecker
from executor.ports import Port
from executor.validation.graphs.draws import pin_draws
from executor.validation.numerics.reference import Reference
from executor.validation.numerics.tolerance import permitted_precision
from interchange.files import ModelLike
from interchange.files.content import is_text, peek
from interchange.files.copying import copy_model
from interchange.files.reading import for_runtime
from interchange.files.weights import stored_tensors
from interchange.files.writing import fits_one_message
from interchange.graph.constants import is_fed
from interchange.graph.flow import bodies, constant_values, descendants, downstream
from interchange.graph.inlining import inline_functions
from interchange.graph.queries import declared_shape, is_random, node_label, subgraphs
from interchange.plain_text import inert
from interchange.signatures import Overrides, Signature
from interchange.tensors import HALF_TYPES


class PreparedModel:
    """A model with its functions inlined and its random draws fixed, and facts about its nodes.

    A comparison makes one for each model. Every check reads it, and none changes it.
    """

    def __init__(
        self,
        source: ModelLike,
        seed: int = 0,
        draws_like: Sequence[str] = (),
        signature: Overrides | None = None,
        *,
        pins_draws: bool = True,
    ) -> None:
        stack = ExitStack()
        original = stack.enter_context(for_runtime(source))
        self.close = weakref.finalize(self, stack.close)
        self.model = original
        if original.functions:
            self.model = copy_model(original)
            inline_functions(self.model)
        self.pinned, self.unpinned = (
            pin_draws(self.model, seed, draws_like) if pins_draws else ([], [])
        )
        self.name = original.graph.name or "model"
        self.untouched: ir.Model | str = self.model if self.pinned else original
        """What a runtime is given to run as a whole."""
        self.verbatim: ir.Model | str | bytes = self.untouched
        """The user's own file, or what comes nearest to that."""
        if isinstance(source, onnx.ModelProto) and fits_one_message(source.ByteSize()):
            self.verbatim = source.SerializeToString()
        if isinstance(source, str | os.PathLike):
            if _is_plain_file(Path(source)):
                self.verbatim = str(Path(source).absolute())
            self.name = os.fspath(source)
            is_mapped = any(isinstance(t, ir.ExternalTensor) for t in stored_tensors(original))
            if is_mapped and not self.pinned:
                self.untouched = str(Path(source).absolute())
        self.inputs = [Port.of(value) for value in self.model.graph.inputs]
        self.outputs = [Port.of(value) for value in self.model.graph.outputs]
        self.checked = FeedChecker(self.inputs, match_dimensions=False)
        self.signature = Signature(self.model, signature)
        self.reference = Reference(self.model)

        self.scopes: dict[ir.Node, str] = dict(_scoped_nodes(self.model.graph, ""))
        """The path of bodies around each node. A node comes after the nodes of its bodies."""
        self.positions = {node: position for position, node in enumerate(self.scopes)}
        self.constants = constant_values(self.model.graph)
        self.loops = [node for node in self.scopes if any(b.inputs for b in subgraphs(node))]

    @cached_property
    def random(self) -> set[ir.Value]:
        """The values that depend on draws which could not be fixed."""
        return descendants(self.model.graph, set(filter(is_random, self.scopes)))

    @cached_property
    def varying(self) -> set[ir.Value]:
        """The values that depend on the elements of an input, and not just on its shape."""
        return downstream(self.model.graph, filter(is_fed, self.model.graph.inputs))

    @cached_property
    def dynamic(self) -> set[ir.Value]:
        """The values whose shape a runtime cannot know before the run."""
        graph = self.model.graph
        inputs = [value for value in graph.inputs if not _is_static(value)]
        return {value for value in downstream(graph, inputs) if not _is_static(value)}

    @cached_property
    def permitted(self) -> set[str]:
        """The coarser types in which some nodes allow runtimes to compute them."""
        return set(filter(None, map(permitted_precision, self.scopes)))

    @cached_property
    def half_types(self) -> set[str]:
        """The names of the half types that the model takes, stores or casts to."""
        values = (*self.model.graph.inputs, *self.model.graph.initializers.values())
        types = {value.dtype.numpy() for value in values if value.dtype}
        return {t.name for t in HALF_TYPES & types.union(self.reference.half_casts.values())}

    def value_named(self, name: str, labels: Collection[str | None]) -> ir.Value:
        """Two branches may use one name, so one that a node of `labels` computes comes first."""
        values = [value for node in self.scopes for value in node.outputs]
        named = (value for value in (*values, *self.model.graph.outputs) if value.name == name)
        return max(named, key=lambda v: bool((node := v.producer()) and node.name in labels))

    def node_named_in(self, message: str) -> ir.Node | None:
        """The node that an error's message starts with."""
        text = inert(message)
        named = (node for node in self.scopes if text.startswith(f"{inert(node_label(node))} ("))
        return next(named, None)


def _is_plain_file(path: Path) -> bool:
    """Runtimes read neither text nor gzip, and so have no opinion on those."""
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    with path.open("rb") as file:
        head = peek(file)
    return not is_text(head) and not head.startswith(b"\x1f\x8b")


def _is_static(value: ir.Value) -> bool:
    shape = declared_shape(value)
    return shape is not None and all(isinstance(size, int) for size in shape)


def _scoped_nodes(graph: ir.Graph, scope: str) -> Iterator[tuple[ir.Node, str]]:
    for node in graph:
        for name, body in bodies(node).items():
            yield from _scoped_nodes(body, f"{scope}{node_label(node)}.{name}/")
        yield node, scope.removesuffix("/")
