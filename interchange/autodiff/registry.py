"""Which function differentiates which operator.

A rule takes the gradient of the output `g`, the output `y`, and the inputs, with None for an
omitted one. For an operator that can have several outputs, `g` and `y` are tuples, and an output
without a gradient has None in `g`. Keyword-only parameters are attributes, as for kernels; a rule
must take every attribute that the node sets, with `**_` for those that do not affect the gradient.
It may also ask for `call`, the node itself, and `needed`, a flag for each operand.

It returns the gradient of each input, then of each capture of its bodies; or one value, for the
first input. None, or a missing entry at the end, says that no gradient flows there. An entry may be
a function of no arguments, which is called only if that gradient is needed. An expression that
nobody needs never reaches the graph.

Rules see each operator in its newest version, and use only what opset 18 has unless the operator
itself is newer. They are written with the builder, so their results can be differentiated again.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

from interchange.autodiff import rules
from interchange.builder.value import Value

Gradient: TypeAlias = Value | Callable[[], Value | None] | None
Gradients: TypeAlias = Gradient | Sequence[Gradient]
Function = TypeVar("Function", bound=Callable[..., Gradients])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Gradients]
    broadcasts: bool

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def keywords(self, given: Mapping[str, Any], offered: Mapping[str, Any]) -> dict[str, Any]:
        """All of `given`, and whichever other keywords the rule asks for."""
        asked = {
            name: offered.get(name, None if p.default is p.empty else p.default)
            for name, p in self.parameters.items()
            if p.kind is p.KEYWORD_ONLY
        }
        return asked | dict(given)

    def refuses(self, attributes: Mapping[str, Any]) -> list[str]:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())
        return [] if takes_any else [name for name in attributes if name not in self.parameters]


_RULES: dict[tuple[str, str], Rule] = {}


def vjp(
    *op_types: str, domain: str = "", broadcasts: bool = False
) -> Callable[[Function], Function]:
    """Registers a rule. With `broadcasts`, it returns gradients in the output's shape, and each is
    summed back to the shape of its input."""

    def register(function: Function) -> Function:
        _RULES.update({(domain, op_type): Rule(function, broadcasts) for op_type in op_types})
        return function

    return register


def find_rule(domain: str, op_type: str) -> Rule | None:
    _import_rules()
    return _RULES.get((domain, op_type))


@cache
def _import_rules() -> None:
    import_module("interchange.ops")  # Rules use the operators of Value.
    for module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}."):
        import_module(module.name)
