"""When the results of a model that `make_streaming` wrote come out, and how many there are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any


@dataclass(frozen=True)
class OutputTiming:
    axis: int
    delay: int
    """How many elements along the axis come before the first real one."""
    lengths: Sequence[int]
    """The whole result's length for series of 0, 1, 2... samples. It goes on as it began: each
    further `len(lengths) - 1` samples add `lengths[-1] - lengths[0]`."""

    def __post_init__(self) -> None:
        _check_counts(self.axis, self.delay, *(abs(length) for length in self.lengths))
        if len(self.lengths) < 2 or self.rate <= 0:
            raise ValueError("the lengths of an output must grow")

    @property
    def rate(self) -> Fraction:
        """Its elements for each sample of the series."""
        return Fraction(self.lengths[-1] - self.lengths[0], len(self.lengths) - 1)

    def length(self, samples: int) -> int:
        periods, rest = divmod(samples, len(self.lengths) - 1)
        return max(self.lengths[rest] + periods * (self.lengths[-1] - self.lengths[0]), 0)


@dataclass(frozen=True)
class LengthRule:
    """A node needs the length of the series to leave one of the `remainders` of `period`."""

    node: str
    period: int
    remainders: Sequence[int]

    def __post_init__(self) -> None:
        _check_counts(self.period - 1, *self.remainders)


@dataclass(frozen=True)
class Timing:
    series: Mapping[str, int]
    """The time axis of each input that takes the series."""
    stride: int
    """Each window is a multiple of it."""
    outputs: Mapping[str, OutputTiming]
    """Those that follow time. Any other is right at the last step."""
    latency: int
    """The longest delay, in samples of the series."""
    receptive_field: int | None
    """The most samples that one result spans. None stands for all the past."""
    flush: int | None
    """How many samples of zeros after the end bring out all results. None if the series' last
    whole stride does."""
    length_input: str | None = None
    """A state to be set to the series' length, from the first window that holds such zeros."""
    length_rules: Sequence[LengthRule] = ()

    def __post_init__(self) -> None:
        optional = (self.receptive_field or 0, self.flush or 0)
        _check_counts(self.stride - 1, self.latency, *optional, *self.series.values())
        if not self.series or any((self.stride * y.rate) % 1 for y in self.outputs.values()):
            raise ValueError("its timing has no series, or a stride that does not suit an output")

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Timing":
        outputs = {name: OutputTiming(**own) for name, own in fields["outputs"].items()}
        rules = [LengthRule(**own) for own in fields.get("length_rules", ())]
        return cls(**{**fields, "outputs": outputs, "length_rules": rules})

    def __str__(self) -> str:
        field = self.receptive_field
        reach = "all the past" if field is None else f"{field:,}"
        return f"stride {self.stride:,}, receptive field {reach}, latency {self.latency:,}"


def _check_counts(*numbers: object) -> None:
    if not all(type(number) is int and 0 <= number < 2**53 for number in numbers):
        raise ValueError("its timing holds a number that is no count")
