"""Branches and loops from Python functions.

Each function is traced on placeholders, and may read any value from outside. What it takes and
returns may be a value, or nested tuples, lists and dicts of values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import axis_of, check_functions, integers, spread
from interchange.ops.promotion import BOOL
from interchange.ops.structures import check_same_structure, leaves, rebuilt

__all__ = ["cond", "scan", "while_loop"]

Function = Callable[..., Any]


def cond(pred: Operand, true_fn: Function, false_fn: Function, *operands: Any) -> Any:
    """`true_fn(*operands)` if `pred` holds, else `false_fn(*operands)`. Only that one runs.

    The two must return the same structure and element types. Their shapes may differ.
    """
    check_functions(true_fn=true_fn, false_fn=false_fn)
    arguments = spread("cond", operands)
    returned: list[Any] = []

    def branch(function: Function) -> list[Any]:
        returned.append(function(*arguments))
        check_same_structure("Both branches must return alike", returned[0], returned[-1])
        if not leaves(returned[-1]):
            raise BuildError("The branches of cond must return a value: they have no other effect.")
        return leaves(returned[-1])

    results = op.if_(
        _flag(pred), then_branch=partial(branch, true_fn), else_branch=partial(branch, false_fn)
    )
    return rebuilt(returned[0], results)


def while_loop(
    cond_fn: Function,
    body_fn: Function,
    carried_inputs: Any,
    *,
    max_iterations: Operand | None = None,
) -> Any:
    """Repeats `state = body_fn(*state)` while `cond_fn(*state)` holds, and returns the state.

    A state that is no tuple or list is passed whole. Its shapes may change from trip to trip.
    """
    check_functions(cond_fn=cond_fn, body_fn=body_fn)

    def call(function: Function, state: Any) -> Any:
        return function(*state) if isinstance(state, list | tuple) else function(state)

    def trip(_index: Value, _going: Value, *state: Value) -> list[Value]:
        returned = call(body_fn, rebuilt(carried_inputs, state))
        if isinstance(carried_inputs, list | tuple) and isinstance(returned, Value):
            returned = [returned]
        after = _next_state(carried_inputs, state, returned)
        return [_flag(call(cond_fn, rebuilt(carried_inputs, after))), *after]

    start = [as_value(leaf) for leaf in leaves(carried_inputs)]
    if not start:
        raise BuildError("while_loop needs at least one value to carry.")
    limit = None if max_iterations is None else integers(max_iterations, "max_iterations")
    going = _flag(call(cond_fn, rebuilt(carried_inputs, start)))
    return rebuilt(carried_inputs, op.loop(limit, going, *start, body=trip))


def scan(
    combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `state, y = combine_fn(state, x)` on each slice of `xs` along `dim`.

    Returns the last state, and the `y`s stacked along `dim` in the order of `xs`. The state keeps
    its shapes, and either it or `y` may be None. onnxruntime needs at least one step.
    """
    check_functions(combine_fn=combine_fn)
    start, sequences = ([as_value(leaf) for leaf in leaves(tree)] for tree in (init, xs))
    if not sequences:
        raise BuildError("scan needs at least one value in xs to step along.")
    emitted: list[Any] = []

    def step(*arguments: Value) -> list[Any]:
        state, slices = arguments[: len(start)], arguments[len(start) :]
        returned = combine_fn(rebuilt(init, state), rebuilt(xs, slices))
        if not isinstance(returned, list | tuple) or len(returned) != 2:
            raise BuildError(f"combine_fn must return a pair (state, y), not {returned!r}.")
        emitted.append(returned[1])
        return [*_next_state(init, state, returned[0]), *leaves(returned[1])]

    axes = [axis_of(x, dim) for x in sequences]
    results = op.scan(
        *start,
        *sequences,
        body=step,
        num_scan_inputs=len(sequences),
        scan_input_axes=axes if any(axes) else None,
        scan_input_directions=[1] * len(sequences) if reverse else None,
    )
    ys = (y.flip(0) if reverse else y for y in results[len(start) :])
    return rebuilt(init, results), rebuilt(
        emitted[0], (y.movedim(0, dim) if dim else y for y in ys)
    )


def _next_state(like: Any, before: tuple[Value, ...], returned: Any) -> list[Value]:
    check_same_structure("A loop must return its state as it takes it", like, returned)
    return [as_value(new, old.dtype) for new, old in zip(leaves(returned), before, strict=True)]


def _flag(condition: Operand) -> Value:
    flag = as_value(condition)
    shape = flag.type.shape
    if flag.dtype != BOOL or not may_be_equal(shape, (1,) * len(shape or ())):
        raise BuildError(f"A condition must be one bool, not {flag.type}. Use `any` or `all`.")
    return flag if shape == () else op.reshape(flag, [])
