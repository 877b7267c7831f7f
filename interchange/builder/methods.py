"""The base of `Value`, to which the floors above give its methods.

Tensor functions need `Value` to exist, so it cannot inherit from classes that hold them. Their
members are copied here instead, and `methods.pyi` tells type checkers of them.
"""

from typing import TypeVar

Class = TypeVar("Class", bound=type)


class TensorMethods:
    __slots__ = ()


def value_methods(methods: Class) -> Class:
    """A decorator that gives `Value` the functions and properties of a class."""
    for name, member in vars(methods).items():
        if callable(member) or isinstance(member, property):
            setattr(TensorMethods, name, member)
    return methods
