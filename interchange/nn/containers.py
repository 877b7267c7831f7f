"""Modules that hold others, or parameters, by position or by name."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from interchange.errors import BuildError, suggestion
from interchange.nn.module import Module
from interchange.nn.tensors import Parameter, is_parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    def _items(self) -> dict[str, Any]:
        return self._children()

    def _put(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def __len__(self) -> int:
        return len(self._items())


class _OfParameters(_Container):
    def _items(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if is_parameter(item)}

    def _put(self, key: str, item: Any) -> None:
        self.register_parameter(key, item if is_parameter(item) else Parameter(item))


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = type(self).__new__(type(self))  # Its members keep their keys and their paths.
        vars(part).update(list(self._items().items())[index], _path=self._path)
        return part

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items())[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, item: Any) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        for number, item in enumerate(list(items), len(self)):
            if str(number) in vars(self):
                raise BuildError(f"This slice has a member {number} already. Make a new container.")
            self._put(str(number), item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        items = list(self)
        return self._renumber([*items[:index], item, *items[index:]])

    def _renumber(self, items: Iterable[Any]) -> Self:
        for key in self._items():
            delattr(self, key)
        return self.extend(items)


class _Dict(_Container, MutableMapping[str, Any]):
    __hash__, __eq__ = object.__hash__, object.__eq__

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __getitem__(self, key: str) -> Any:
        if key not in (items := self._items()):
            raise KeyError(f"There is no member {key!r}. {suggestion(key, items)}")
        return items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self[key]  # Raises the KeyError, also for an attribute that is no member.
        delattr(self, key)


class Sequential(_List):
    """Calls its modules in turn. One mapping, in place of them, gives them names."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class ModuleDict(_Dict):
    """A dict whose modules count as children."""

    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})


class ParameterList(_OfParameters, _List):
    """A list whose items count as parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """A dict whose items count as parameters. As in PyTorch, a plain dict is sorted by key."""

    def __init__(self, parameters: Any = None) -> None:
        given = parameters or {}
        self.update({key: given[key] for key in sorted(given)} if type(given) is dict else given)
