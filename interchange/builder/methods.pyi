from typing import TypeVar

from interchange.autodiff.autograd import AutogradMethods
from interchange.ops.methods.in_place import InPlaceMethods
from interchange.ops.methods.named import NamedMethods
from interchange.ops.methods.operators import Operators

_Class = TypeVar("_Class", bound=type)

class TensorMethods(NamedMethods, Operators, InPlaceMethods, AutogradMethods): ...

def value_methods(methods: _Class) -> _Class: ...
