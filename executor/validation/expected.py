"""The outputs that a user expects: saved ones, or those of a function."""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from executor.conversion import as_array
from executor.data.reading import read_file
from executor.ports import Port
from executor.validation.numerics.tolerance import is_float
from executor.validation.samples import saved_outputs
from interchange.errors import FileError, InputError, listing, suggestion
from interchange.files.arrays import read_arrays
from interchange.files.storage import as_path, read_errors


def read_expected(
    source: Any, outputs: Sequence[Port], tensors: Collection[str] | None = None
) -> dict[str, Any]:
    """Outputs by name, from a file, a test-data folder, a mapping, a list or one array.

    A mapping may also name the `tensors` inside the model, and then nothing else.
    """
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        with read_errors(path):
            if path.is_dir():
                if saved := saved_outputs(path, outputs):
                    return saved
                raise FileError(f"{path} is a folder without output_0.pb. Name a file inside it.")
        if path.suffix.lower() not in (".npz", ".safetensors"):
            return {outputs[0].name: read_file(path, replace(outputs[0], shape=None))}
        source = read_arrays(path)
    names = [port.name for port in outputs]
    if source is None or (isinstance(source, Mapping) and not source):
        raise InputError(f"The expected side gives no output. The model has {listing(names)}.")
    items = list(leaves(source))
    if isinstance(source, Mapping):
        known = {name: source[name] for name in source if name in names or name in (tensors or ())}
        if known and (tensors is None or len(known) == len(source)):
            return known
        if known or len(items) != len(names):
            name = next(name for name in source if name not in known)
            hint = suggestion(name, [*names, *(tensors or ())])
            raise InputError(f"The model has no output or other tensor {name!r}. {hint}")
    if not 0 < len(items) <= len(names):
        raise InputError(f"{len(items)} outputs are expected, but the model has {listing(names)}.")
    return dict(zip(names, items, strict=False))


def leaves(result: Any) -> Iterator[Any]:
    """The tensors of a nested result, in the order that exporters flatten them."""
    if isinstance(result, Mapping):
        result = list(result.values())
    elif is_dataclass(result):
        result = [getattr(result, each.name) for each in fields(result)]
    if isinstance(result, list | tuple) and not all(np.isscalar(item) for item in result):
        for item in result:
            yield from leaves(item)
    elif result is not None:
        yield result


def has_overflowed(results: Mapping[str, Any]) -> bool:
    arrays = (
        as_array(x, None, "An expected output") for x in leaves(results) if hasattr(x, "dtype")
    )
    return any(is_float(array) and not np.isfinite(array).all() for array in arrays)


class ModuleCall:
    """A PyTorch module as a function of feeds, which gives the same each time."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.bind: Callable[[Mapping[str, Any]], Any] | None = None
        """Makes `(args, kwargs)` of the tensors, where the forward's parameters do not tell how."""
        self.float_types = {str(x.dtype).removeprefix("torch.") for x in module.parameters()}
        self._torch = sys.modules["torch"]

    @classmethod
    def of(cls, side: Any) -> "ModuleCall | None":
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(side, torch.nn.Module):
            return cls(side)
        return side if isinstance(side, cls) else None

    def __call__(self, feeds: Mapping[str, Any]) -> Any:
        return self.run(self.tensors(feeds), nullcontext())

    def tensors(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        torch = self._torch
        device = next(
            (x.device for x in (*self.module.parameters(), *self.module.buffers())), "cpu"
        )

        def tensor(array: Any) -> Any:
            if array.dtype.name == "bfloat16":  # It does not know NumPy's.
                return tensor(array.astype(np.float32)).to(torch.bfloat16)
            return torch.from_numpy(array).to(device)

        return {name: tensor(np.array(feed)) for name, feed in feeds.items()}

    def run(self, tensors: dict[str, Any], mode: AbstractContextManager[Any]) -> Any:
        with self.undisturbed(), self._torch.no_grad():
            self._torch.default_generator.manual_seed(0)
            with mode:
                if self.bind is None:
                    return _call(self.module, self.module.forward, tensors)
                args, kwargs = self.bind(tensors)
                return self.module(*args, **kwargs)

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Puts back the random generator, and the statistics that training mode gathers."""
        modules = (module for module in self.module.modules() if getattr(module, "training", False))
        saved = [(x, x.clone()) for module in modules for x in module.buffers(recurse=False)]
        try:
            with self._torch.random.fork_rng(devices=[]):
                yield
        finally:
            for buffer, before in saved:
                if not buffer.equal(before):
                    buffer.data.copy_(before)


def call(function: Callable[..., Any], feeds: Mapping[str, Any]) -> Any:
    """Calls a user's function with the feeds: by name, in order, or as one mapping."""
    if isinstance(function, ModuleCall):
        return function(feeds)
    return _call(function, function, {name: np.array(feed) for name, feed in feeds.items()})


def _call(function: Callable[..., Any], declared: Callable[..., Any], feeds: dict[str, Any]) -> Any:
    try:
        signature = inspect.signature(declared)
    except ValueError:  # NumPy's own functions have none, nor has a traced PyTorch module.
        return function(*feeds.values())
    parameters = signature.parameters
    by_name = [name for name, p in parameters.items() if p.kind is not p.POSITIONAL_ONLY]
    by_position = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if feeds.keys() <= set(by_name) or (len(parameters) == 1 and "**" in str(signature)):
        return _call_with(function, signature, feeds, (), feeds)
    if by_position[:1] in (["feeds"], ["feed"]):
        return function(feeds)
    if len(parameters) != 1 or "*" in str(signature):
        return _call_with(function, signature, feeds, tuple(feeds.values()), {})
    if len(feeds) != 1:
        return function(feeds)
    try:
        return function(*feeds.values())
    except (IndexError, KeyError, AttributeError):  # It looked the array up by name.
        return function(feeds)


def _call_with(
    function: Callable[..., Any],
    signature: inspect.Signature,
    names: Iterable[str],
    in_order: Sequence[Any],
    by_name: Mapping[str, Any],
) -> Any:
    try:
        return function(*in_order, **by_name)
    except TypeError:
        # Asked only now, since a decorator may supply some of the parameters.
        try:
            signature.bind(*in_order, **by_name)
        except TypeError as error:
            raise InputError(
                f"The function cannot take the model's inputs, {listing(names)}: {error}. Wrap it "
                "in one that does."
            ) from None
        raise
