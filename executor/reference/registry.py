"""Which function computes which version of an operator.

A kernel is a plain array function. Its positional parameters are the node's inputs, in order,
with None for an omitted one. Its keyword-only parameters are attributes, under their ONNX names:
the schema or else the operator's description supplies defaults, and one that is absent and has none
arrives as None. Where an attribute later became an input, the positional parameter of that name
receives it as an array, so one kernel serves both versions. A graph attribute arrives as a callable
`Subgraph`.

A kernel may also ask, by keyword, for:

- `output_count`: how many outputs the node lists, so that it can skip costly optional ones;
- `float_type`: the type of a result that the specification fixes as float32;
- `rng`: a `numpy.random.RandomState`, seeded from the node's `seed` or else the session's.

It returns an array, a list (a sequence), a dict (a map), None (an empty optional), or a tuple of
those for several outputs. It never writes to its inputs, and it raises short errors: the
interpreter adds the node and its inputs. `kernels/arguments.py` has the usual checks of axes,
sizes and choices, and `kernels/numerics.py` the handling of half precision.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from interchange.operators import traits_of

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    since: int
    prepares: bool
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


KERNELS: defaultdict[tuple[str, str], dict[int, Kernel]] = defaultdict(dict)


def kernel(
    op_type: str, *, since: int = 1, domain: str = "", prepares: bool = False
) -> Callable[[Function], Function]:
    """Registers a kernel for an operator, from opset `since` until another takes over.

    With `prepares`, the function is called once, when the plan is made. It gets the attributes,
    and for each input its array if that is constant or else None, and returns the function that
    computes the outputs from all the inputs. That is the place to decode and repack.
    """

    def register(function: Function) -> Function:
        defaults = traits_of(op_type, domain).defaults
        KERNELS[domain, op_type][since] = Kernel(function, since, prepares, defaults)
        return function

    return register


def registered_kernel(domain: str, op_type: str, opset: int) -> Kernel | None:
    """The kernel for the version of an operator that an opset selects, among those imported."""
    versions = KERNELS.get((domain, op_type), {})
    since = max((since for since in versions if since <= opset), default=None)
    return None if since is None else versions[since]
