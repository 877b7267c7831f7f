"""Users' own kernels for the reference executor."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from executor.reference.lookup import import_kernels
from executor.reference.registry import KERNELS, Kernel
from interchange.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


def register_kernel(domain: str, op_type: str, *, since: int = 1) -> Callable[[Function], Function]:
    """A decorator that gives the reference backend a NumPy function for your own operator.

    The function gets the node's inputs by position, as read-only arrays (None for an omitted
    one), and its attributes by keyword. It returns an array, or a tuple for several outputs. Its
    result must depend on nothing else, since a node with constant inputs runs only once.

    Args:
        domain: The operator's domain, such as `com.example`. ONNX's own are refused.
        op_type: The operator's name.
        since: The first version of the domain that the function serves. It serves later ones
            until another takes over, and replaces an earlier function for the same version.
    """
    if not (isinstance(domain, str) and isinstance(op_type, str) and op_type):
        raise InputError('Name the operator: @register_kernel("com.example", "MyOperator").')
    if domain in ("", "ai.onnx", "ai.onnx.ml") or domain.startswith("ai.onnx.preview"):
        raise InputError(
            f"The domain {domain!r} is ONNX's, and its kernels cannot be replaced. Put "
            f"{op_type} in a domain of your own, such as 'com.example'."
        )
    if not isinstance(since, int) or since < 1:
        raise InputError(f"'since' must be a version of at least 1, not {since!r}.")

    def register(function: Function) -> Function:
        def prepare(*constants: Any, **attributes: Any) -> Callable[..., Any]:
            _check_fit(function, constants, attributes)
            return partial(_call, function, **attributes)

        import_kernels()  # or one of ours would later replace the user's
        KERNELS[domain, op_type][since] = Kernel(prepare, since, prepares=True)
        return function

    return register


def _check_fit(
    function: Callable[..., Any], inputs: tuple[Any, ...], attributes: dict[str, Any]
) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return  # A compiled function may have none; it will complain when it is called.
    try:
        signature.bind(*inputs, **attributes)
    except TypeError as error:
        raise ValueError(f"the node does not fit its registered kernel: {error}") from None


def _call(function: Callable[..., Any], /, *inputs: Any, **attributes: Any) -> Any:
    results = function(*map(_read_only, inputs), **attributes)
    for result in results if isinstance(results, tuple) else (results,):
        if not isinstance(result, np.ndarray | np.generic | list | dict):
            raise TypeError(f"the kernel must return NumPy arrays, not {type(result).__name__}")
    # The executor may reuse a result's memory, and the kernel may have kept it.
    return tuple(map(_read_only, results)) if isinstance(results, tuple) else _read_only(results)


def _read_only(value: Any) -> Any:
    if isinstance(value, list):
        return [_read_only(item) for item in value]
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
