"""Unique names for tensors and nodes."""

import keyword
import re
from collections.abc import Iterable
from functools import cache


class Names:
    """Hands out each name once. Where a name is taken, a number is appended."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next_number = dict.fromkeys(taken, 1)

    def __contains__(self, name: str) -> bool:
        return name in self._next_number

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._next_number:
            name = f"{wanted}_{self._next_number[wanted]}"
            self._next_number[wanted] += 1
        self._next_number[name] = 1
        return name


@cache
def snake_case(op_type: str) -> str:
    """`ReduceLogSumExp` as `reduce_log_sum_exp`, and `RMSNormalization` as `rms_normalization`."""
    words = op_type.replace("NaN", "Nan")
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", words).lower()


def function_name(op_type: str) -> str:
    """An operator's name in `interchange.op`."""
    name = snake_case(op_type)
    return f"{name}_" if keyword.iskeyword(name) else name
