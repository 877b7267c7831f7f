"""The one way to run a model, whatever the backend."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from executor.feeds import FeedChecker
from executor.ports import Port
from executor.preflight import Preflight
from executor.reference.program import Hook
from executor.runtimes.base import Description, Settings, describe_runtime
from executor.runtimes.reference import ReferenceRuntime
from executor.runtimes.registry import find_backend
from executor.timeouts import within_deadline
from interchange.arguments import check_type, typechecked
from interchange.errors import BackendError, InputError, suggestion
from interchange.files import ModelLike, as_model
from interchange.files.reading import for_runtime
from interchange.graph.queries import named_values
from interchange.limits import seconds_left, time_limit

if TYPE_CHECKING:  # A plain run has no use for the builder, which a signature imports.
    from interchange.signatures import Signature


class Session:
    """A model, opened on a backend. One session may be run from several threads.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`. It is never modified.
        backend: `reference`, `cpu`, `cuda`, `cuda:N` or `openvino`.
        precision: `float64` makes the reference compute every float tensor in float64.
        threads: The most threads that one run may use.
        seed: Fixes the draws of random operators: every run then repeats them.
        options: Settings that only this backend knows.
        match_dimensions: Whether feeds must agree on dimensions that have the same name.
        signature: What some inputs mean, as for `interchange.signature`.
    """

    @typechecked
    def __init__(
        self,
        model: ModelLike,
        backend: str = "cpu",
        *,
        precision: str | None = None,
        threads: int | None = None,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        match_dimensions: bool = True,
        signature: Mapping[str, Any] | None = None,
    ) -> None:
        name, _, device = backend.partition(":")
        open_runtime = find_backend(name)
        threads, seed = (None if number is None else int(number) for number in (threads, seed))
        settings = Settings(device or None, precision, threads, seed, options or {})
        self.backend = backend
        # The reference computes with our own arrays, so it gains nothing from a file to map.
        with nullcontext(as_model(model)) if name == "reference" else for_runtime(model) as read:
            self.model = _without_gradient_operators(read)
            self.runtime = within_deadline(lambda: open_runtime(self.model, settings))
        self.inputs = tuple(map(Port.of, self.model.graph.inputs))
        self.outputs = tuple(map(Port.of, self.model.graph.outputs))
        self.check_feeds = FeedChecker(
            self.inputs, widen=precision == "float64", match_dimensions=match_dimensions
        )
        self._output_names = tuple(port.name for port in self.outputs)
        self._arguments: dict[str, Any] = {
            "precision": precision,
            "threads": threads,
            "seed": seed,
            "options": options,
            "match_dimensions": match_dimensions,
        }
        if signature:
            self.signature = self.signature.updated(signature)
        self._preflight = Preflight(self.model.graph)

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        hook: Hook | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Runs the model, and returns its outputs or the tensors named in `outputs`.

        Feeds are converted to the declared types where that keeps their meaning. After `timeout`
        seconds, `LimitError` is raised. On the reference backend, `hook(node, inputs, outputs)` is
        called after every node, inside subgraphs and functions too.
        """
        names = self._output_names if outputs is None else self._checked_names(outputs)
        checked = self.check_feeds(feeds)
        untimed = timeout is None and seconds_left() is None
        if self._preflight.is_needed:
            self._preflight.check(checked, loops=untimed)
        if hook is None and untimed:
            values = self.runtime.run(checked, names)
        else:
            values = self._run_watched(checked, names, hook, timeout)
        results = {}
        for position, name in enumerate(names):  # A small model's step shows the cost of zip.
            results[name] = values[position]
        return results

    def with_model(self, model: ModelLike) -> "Session":
        """A session for another model, on the same backend and with the same settings."""
        session = Session(model, self.backend, **self._arguments)
        given = self.signature.given if "signature" in vars(self) else {}
        own = {name: facts for name, facts in given.items() if name in session.signature}
        return session.with_signature(own or None)

    @cached_property
    def signature(self) -> "Signature":
        """What each input and output means."""
        from interchange.signatures import Signature

        return Signature(self.model)

    def with_signature(self, signature: Mapping[str, Any] | None) -> "Session":
        """A session on the same opened model, for which more of the signature is given."""
        if signature is None:
            return self
        session = copy(self)
        session.signature = self.signature.updated(signature)
        return session

    def describe(self) -> Description:
        """The runtime, version, provider and precision that really run the model."""
        return describe_runtime(self.runtime, self.backend)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name!r}: {port.describe()}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<Session on {self.backend}: ({inputs}) -> ({outputs})>"

    def _run_watched(
        self,
        feeds: Mapping[str, Any],
        names: tuple[str, ...],
        hook: Hook | None,
        timeout: float | None,
    ) -> Sequence[Any]:
        run = self.runtime.run
        if hook is not None:
            check_type("hook", hook, Callable)
            if not isinstance(self.runtime, ReferenceRuntime):
                raise BackendError(
                    f"Only the reference backend takes a hook, not {self.backend!r}."
                )
            run = partial(self.runtime.run, hook=hook)
        with time_limit(timeout):
            return within_deadline(partial(run, feeds, names))

    @cached_property
    def _tensor_names(self) -> Collection[str]:
        return named_values(self.model.graph).keys()

    def _checked_names(self, outputs: Sequence[str]) -> tuple[str, ...]:
        is_several = isinstance(outputs, Iterable) and not isinstance(outputs, str)
        names: tuple[Any, ...] = tuple(outputs) if is_several else (outputs,)
        for name in names:
            if not isinstance(name, str) or name not in self._tensor_names:
                hint = suggestion(name, self._tensor_names)
                raise InputError(f"The model's main graph has no tensor {name!r}. {hint}")
        return names


def _without_gradient_operators(model: ir.Model) -> ir.Model:
    """No runtime implements the Gradient operator, so it is replaced by its backward nodes."""
    if "ai.onnx.preview.training" not in model.opset_imports:
        return model
    from interchange.autodiff.selection import lower_gradient_operators

    return lower_gradient_operators(model)
