"""Which function differentiates which operator.

A rule takes the gradient of the output `g`, the output `y`, and the inputs. An omitted input is
None, and is not passed at all if it comes last, so give it that default. For an operator that can
have several outputs, `g` and `y` are tuples, and an output without a gradient has None in `g`.

Keyword-only parameters are attributes, as for kernels. A rule must take every attribute that the
node sets, with `**_` for those that do not affect the gradient. It may also ask, by keyword, for:

- `call`: the node itself;
- `needed`: for each operand, whether its gradient is wanted;
- `masked` and `steep`: whether `g` may hold exact zeros or infinities; see `masking`;
- `unexpanded_g`: `g`, or a smaller tensor that broadcasts to it.

It returns the gradient of each input, then of each capture of its bodies; or one value, for the
first input. Each has the shape and type of its input. None, or a missing entry at the end, says
that no gradient flows there. An entry may be a function of no arguments, which is called only if
that gradient is needed. An expression that nobody needs never reaches the graph.

Rules see each operator in its newest version, and use only what opset 18 has unless the operator
itself is newer. They are written with the builder, so their results can be differentiated again.
Sizes and even ranks may be unknown: `axes` and `builder.sizes` have functions that work either way.
`dtypes` widens half types, and `scattering` adds at indices that repeat. A rule raises a short
`BuildError`, and the driver adds the node.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from interchange.arguments import check_type
from interchange.builder.calls import schema_of
from interchange.builder.expression import Call
from interchange.builder.value import Value
from interchange.errors import BuildError, GradientError
from interchange.operators import traits
from interchange.operators.schemas import default_attributes

Gradient: TypeAlias = Value | Callable[[], Value | None] | None
Gradients: TypeAlias = Gradient | Sequence[Gradient]
Function = TypeVar("Function", bound=Callable[..., Gradients])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    broadcasts: bool = False
    pointwise: bool = False
    decomposes: bool = False
    is_users: bool = False

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def refuses(self, attributes: Mapping[str, Any]) -> list[str]:
        parameters = self.signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return [] if takes_any else [name for name in attributes if name not in parameters]

    def apply(self, call: Call, *arguments: Any, **offered: Any) -> Sequence[Any]:
        """Calls the function with a call's attributes, and whichever of `offered` it asks for."""
        keywords = self._keywords(call, len(arguments), offered | {"call": call})
        try:
            self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise BuildError(
                f"its rule cannot be called: {error}. It must take the output's gradient, the "
                f"output and the node's inputs, {len(call.inputs)} here, then the attributes."
            ) from None
        returned = self.function(*arguments, **keywords)
        return returned if isinstance(returned, list | tuple) else [returned]

    def _keywords(self, call: Call, filled: int, offered: Mapping[str, Any]) -> dict[str, Any]:
        schema = schema_of(call.op_type, call.domain, call.version)
        defaults = default_attributes(schema) if schema else traits(call).defaults
        asked = {}
        for position, (name, p) in enumerate(self.signature.parameters.items()):
            is_keyword = p.kind is p.KEYWORD_ONLY
            is_left = p.kind is p.POSITIONAL_OR_KEYWORD and position >= filled
            if name in defaults and (is_keyword or is_left):
                asked[name] = defaults[name]
            elif is_keyword and p.default is p.empty:
                asked[name] = offered.get(name)
        return asked | dict(call.attributes)


DISCRETE = Rule(lambda *_, **__: None)
"""The rule of an operator that stops the gradient."""

_RULES: dict[tuple[str, str], Rule] = {}
_STRAIGHT_THROUGH_RULES: dict[tuple[str, str], Rule] = {}
_is_straight_through = ContextVar("is_straight_through", default=False)


def vjp(
    *op_types: str, domain: str = "", broadcasts: bool = False, pointwise: bool = False
) -> Callable[[Function], Function]:
    """Registers a rule.

    With `broadcasts`, it returns gradients in the output's shape, and each is summed back to the
    shape of its input. `pointwise` says that it scales each element of `g` by a factor that may
    not be finite, so that it needs a guard in a branch of Where; see `masking`.
    """
    return _registering(_RULES, domain, op_types, broadcasts=broadcasts, pointwise=pointwise)


def decomposition(*op_types: str, domain: str = "") -> Callable[[Function], Function]:
    """Registers a function that computes an operator from simpler ones, to be differentiated in
    its place. It takes the inputs and attributes, and returns the outputs. It may ask for the
    `gradient` that has reached it, in order to put work off until then; see `scheduling`."""
    return _registering(_RULES, domain, op_types, decomposes=True)


def discrete(*op_types: str, domain: str = "") -> None:
    """Registers operators that are piecewise constant."""
    _RULES.update({(domain, op_type): DISCRETE for op_type in op_types})


def straight_through_form(*op_types: str, domain: str = "") -> Callable[[Function], Function]:
    """Registers a decomposition without the rounding, for use inside `straight_through`."""
    return _registering(_STRAIGHT_THROUGH_RULES, domain, op_types, decomposes=True)


def _registering(
    table: dict[tuple[str, str], Rule], domain: str, op_types: Sequence[str], **flags: bool
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update({(domain, op_type): Rule(function, **flags) for op_type in op_types})
        return function

    return register


def register_gradient(
    op_type: str, *, domain: str = "", broadcasts: bool = False
) -> Callable[[Function], Function]:
    """A decorator that makes a function the gradient rule of an operator, in place of any other.

    The function takes the gradient of the output, the output, and the node's inputs, with its
    attributes as keywords. It returns a value, or None, for each input. Where the operator has
    several outputs, its first two arguments are tuples. With `broadcasts`, it returns gradients
    in the output's shape, and each is summed back to the shape of its input.

    Its arguments are lazy values, so it computes with `interchange` functions and not with NumPy.
    """
    if not isinstance(op_type, str):
        raise GradientError('Name the operator, as in @register_gradient("Relu").')
    check_type("domain", domain, str)
    key = ("" if domain == "ai.onnx" else domain, op_type)

    def register(function: Function) -> Function:
        _STRAIGHT_THROUGH_RULES.pop(key, None)
        _RULES[key] = Rule(function, broadcasts, is_users=True)
        return function

    return register


@contextmanager
def straight_through(enabled: bool = True) -> Iterator[None]:
    """Inside this, gradients pass through rounding and quantisation as if they changed nothing."""
    token = _is_straight_through.set(enabled)
    try:
        yield
    finally:
        _is_straight_through.reset(token)


def is_straight_through() -> bool:
    return _is_straight_through.get()


def find_rule(domain: str, op_type: str) -> Rule | None:
    key = (domain, op_type)
    return (is_straight_through() and _STRAIGHT_THROUGH_RULES.get(key)) or _RULES.get(key)
