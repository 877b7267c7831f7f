"""Prints where the time of a run goes."""

from typing import TYPE_CHECKING

from executor.cli.printing import echo, print_table

if TYPE_CHECKING:
    from executor.profiling import Profile

_SLOWEST = 12


def print_profile(profile: "Profile") -> None:
    numbers = ["Calls", "ms", "Share"]
    for titles, timings in (
        (["Operator"], profile.by_operator),
        (["Node", "Operator"], profile.by_node),
    ):
        rows = [
            (
                *(timing.name, timing.operator)[: len(titles)],
                timing.calls,
                f"{timing.seconds * 1e3:.3f}",
                f"{timing.seconds / (profile.seconds or 1):.1%}",
            )
            for timing in timings[:_SLOWEST]
        ]
        echo()
        print_table([*titles, *numbers], rows, right=numbers)
        if len(timings) > _SLOWEST:
            echo(f"and {len(timings) - _SLOWEST:,} more, which --json lists", "dim")
    echo(f"\n{profile.seconds * 1e3:.3f} ms in all")
