"""Gives Value its methods.

The tensor functions need Value to exist, so it cannot inherit from classes that hold them. Type
checkers are told that it does, and at run time the members are copied onto it.
"""

from interchange.builder.value import Value
from interchange.ops.methods.in_place import InPlaceMethods
from interchange.ops.methods.named import NamedMethods
from interchange.ops.methods.operators import Operators


class TensorMethods(NamedMethods, Operators, InPlaceMethods):
    """The base of Value for type checkers."""


for _base in TensorMethods.__bases__:
    for _name, _member in vars(_base).items():
        if callable(_member) or isinstance(_member, property):
            setattr(Value, _name, _member)
