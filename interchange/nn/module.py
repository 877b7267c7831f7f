"""The base of every layer and model."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from textwrap import indent
from typing import Any, Self, TypeVar

from numpy.typing import DTypeLike

from interchange.builder.expression import current_prefix
from interchange.builder.leaves import as_dtype
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError, UnknownNameError, suggestion
from interchange.nn import checkpoints
from interchange.nn.tensors import Buffer, array_of, is_parameter, rename, store
from interchange.ops.arguments import flag
from interchange.tensors import FLOAT_TYPES

Member = TypeVar("Member")

_outer_scope: ContextVar[str | None] = ContextVar("outer_scope", default=None)
"""While a module is being called, the name scope in which the outermost call was made."""


class Module:
    """A function with weights. Assign its layers, parameters and buffers as attributes, write
    `forward`, and call it on values.

    Its weights are named as in `state_dict`, and its nodes start with its path: `encoder.0/gemm`.
    """

    training = True
    forward: Callable[..., Any]
    _path: str
    """What stands before the names of its members: `encoder.0.`."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        self._path = current_prefix.get()
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not hasattr(self, "forward"):
            raise BuildError(f"{type(self).__name__} has no `forward`, so it cannot be called.")
        outer, here = _outer_scope.get(), current_prefix.get()
        if outer is None:
            outer = here
            self._name_members(self._path)
        path = self._path if self._path.startswith(outer) else outer + self._path
        tokens = (
            _outer_scope.set(outer),
            current_prefix.set(f"{path[:-1]}/" if self._path.endswith(".") else here),
        )
        try:
            return self.forward(*arguments, **keywords)
        finally:
            _outer_scope.reset(tokens[0])
            current_prefix.reset(tokens[1])

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Buffer) and not isinstance(value, Buffer | None):
            value = value if is_parameter(value) else Buffer(value, persistent=old.persistent)
        elif is_parameter(old) and value is not None and not is_parameter(value):
            raise BuildError(f"{name!r} is a parameter. Assign a Parameter or None, or use copy_.")
        for kind, wrap in WRAPPERS.items():
            value = wrap(value) if isinstance(value, kind) else value
        super().__setattr__(name, value)
        if isinstance(value, Module):
            value._name_members(f"{self._path}{name}.")
        elif isinstance(value, Buffer) or is_parameter(value):
            rename(value, self._path + name)

    def __getattr__(self, name: str) -> Any:
        known = [each for each in dir(self) if each[0] != "_"]
        hint = "" if name[0] == "_" else f" {suggestion(name, known)}"
        raise UnknownNameError(f"{type(self).__name__} has no attribute {name!r}.{hint}")

    def _name_members(self, path: str) -> None:
        for key, module in self.named_modules():
            module._path = f"{path}{key}." if key else path
        for key, tensor in _first_of_each(self._tensors()):
            rename(tensor, path + key)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Adds a child under a name that need not be an identifier."""
        if not isinstance(module, (Module, *WRAPPERS)) and module is not None:
            raise BuildError(f"The child {name!r} must be a Module, not {type(module).__name__}.")
        self._register(name, module)

    def register_parameter(self, name: str, param: Value | None) -> None:
        """Adds a parameter, as assigning it does."""
        if param is not None and not is_parameter(param):
            raise BuildError(f"{name!r} must be a Parameter or None, not {type(param).__name__}.")
        self._register(name, param)

    def register_buffer(self, name: str, tensor: Operand | None, persistent: bool = True) -> None:
        """Adds a tensor that gets no gradient, such as a table or a running mean."""
        self._register(name, None if tensor is None else Buffer(tensor, persistent=persistent))

    def _register(self, name: str, member: object) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise BuildError(f"{name!r} cannot name a member: it is empty, has a dot, or is taken.")
        setattr(self, name, member)

    def _children(self) -> dict[str, "Module"]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Module)}

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """The modules directly below this one."""
        return _first_of_each(self._children().items())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """This module and all below it, with their paths."""
        found = [(prefix, self)]
        for name, child in self._children().items():
            found += child.named_modules(prefix=_joined(prefix, name), remove_duplicate=False)
        return _first_of_each(found) if remove_duplicate else iter(found)

    def _tensors(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Value]]:
        """Parameters and buffers in the order of `state_dict`, shared ones under each name."""
        modules = self.named_modules(prefix=prefix, remove_duplicate=False)
        for path, module in modules if recurse else [(prefix, self)]:
            members = [(_joined(path, name), x) for name, x in vars(module).items()]
            yield from ((key, x) for key, x in members if is_parameter(x))
            yield from ((key, x) for key, x in members if isinstance(x, Buffer))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Value]]:
        """Each parameter once, with its key."""
        return _first_of_each(p for p in self._tensors(prefix, recurse) if is_parameter(p[1]))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Value]]:
        """Each buffer once, with its key."""
        return _first_of_each(p for p in self._tensors(prefix, recurse) if not is_parameter(p[1]))

    def children(self) -> Iterator["Module"]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Value]:
        return (tensor for _, tensor in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Value]:
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> "Module":
        """The module at a path such as `encoder.layers.0`."""
        modules = dict(self.named_modules(remove_duplicate=False))
        if target not in modules:
            raise UnknownNameError(f"There is no module {target!r}. {suggestion(target, modules)}")
        return modules[target]

    def _state(self, prefix: str = "") -> dict[str, Value]:
        pairs = ((prefix + key, x) for key, x in self._tensors())
        return {key: x for key, x in pairs if not isinstance(x, Buffer) or x.persistent}

    def state_dict(self, *, prefix: str = "") -> dict[str, Any]:
        """Copies of the parameters and persistent buffers, as arrays under PyTorch's keys.

        One that was computed with tensor functions stays a value, for `executor.evaluate`.
        """
        arrays = ((key, x, array_of(x)) for key, x in self._state(prefix).items())
        return {key: Value(x.term) if a is None else a.copy() for key, x, a in arrays}

    def load_state_dict(
        self, state_dict: checkpoints.Source, strict: bool = True
    ) -> checkpoints.IncompatibleKeys:
        """Takes new weights, for the calls that are made from now on.

        Args:
            state_dict: Arrays or tensors by key; the path of a .safetensors or .npz file; or an
                ONNX model that was built from such a module, such as the one that training returns.
            strict: Whether missing and extra keys are errors. Wrong shapes always are.
        """
        self._name_members(self._path)
        return checkpoints.load(self._state(), state_dict, strict, self._path)

    def train(self, mode: bool = True) -> Self:
        """Turns dropout and batch statistics on or off for the calls that are made from now on."""
        self.training = bool(flag(mode, "mode"))
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Calls a function on each module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws the parameters. A saved file remembers which are frozen."""
        for tensor in self.parameters():
            tensor.requires_grad_(requires_grad and tensor.type.is_float)
        return self

    def zero_grad(self) -> None:
        """Forgets what `backward` has left in the parameters."""
        for tensor in self.parameters():
            tensor.grad = None

    def to(self, device: Any = None, dtype: DTypeLike | None = None) -> Self:
        """Converts the float tensors, as in `to("float16")`. The only device is `"cpu"`."""
        if str(device).startswith(("cuda", "mps", "meta", "xpu")):
            raise BuildError(f"A module lives on no device, so not on {device}. Choose a backend.")
        if dtype is None and str(device) in ("None", "cpu"):
            return self
        wanted = as_dtype(device if dtype is None else dtype)
        if wanted not in FLOAT_TYPES:
            raise BuildError(f"A module's weights must be floats, not {wanted}.")
        for _, tensor in self._tensors():
            if not tensor.type.is_float or tensor.dtype == wanted:
                continue
            if (array := array_of(tensor)) is None:
                tensor.term = tensor.to(wanted).term
            else:
                store(tensor, array.astype(wanted))
        return self

    def float(self) -> Self:
        return self.to("float32")

    def double(self) -> Self:
        return self.to("float64")

    def half(self) -> Self:
        return self.to("float16")

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        settings = ((k, v) for k, v in vars(self).items() if k[0] != "_" and k != "training")
        return ", ".join(
            f"{k}={v!r}" for k, v in settings if isinstance(v, int | float | str | tuple)
        )

    def __repr__(self) -> str:
        lines = [self.extra_repr(), *(f"({k}): {child!r}" for k, child in self._children().items())]
        body = "\n".join(filter(None, lines))
        return type(self).__name__ + (f"(\n{indent(body, '  ')}\n)" if lines[1:] else f"({body})")


WRAPPERS: dict[type, Callable[[Any], Module]] = {}
"""What becomes a child although it is no Module, and how."""


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _first_of_each(pairs: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    firsts: dict[int, tuple[str, Member]] = {}
    for pair in pairs:
        firsts.setdefault(id(pair[1]), pair)
    return iter(firsts.values())
