"""Runs the benchmarks, and prints each ratio beside its peer and its target."""

import argparse
import os
import pkgutil
import platform
import re
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import benchmarks
import executor  # noqa: F401  (switches the runtimes' telemetry off before a peer is imported)
from benchmarks.harness import Figure

NAMES = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name != "harness" and not module.name.startswith("_")
]


def amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.1f} {unit}"
    scale, name = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {name}"


def measure(name: str, threads: int) -> dict[tuple[str, str], Figure]:
    module = import_module(f"benchmarks.{name}")
    with threadpool_limits(threads):
        return {(figure.name, figure.peer): figure for figure in module.measure(threads)}


def table(name: str, thread_counts: list[int]) -> str:
    """The figures with the first count of threads, and beside them the ratios with the others."""
    first, *others = (measure(name, threads) for threads in thread_counts)
    ratios = [f"Ratio, {count} thread{'s' * (count > 1)}" for count in thread_counts]
    rows = [
        ["Case", "Ours", "Peer", "Theirs", ratios[0], "Target", *ratios[1:]],
        ["---", "--:", "---", "--:", "--:", *["--:"] * len(ratios)],
    ]
    for key, figure in first.items():
        ours, theirs = amount(figure.ours, figure.unit), amount(figure.theirs, figure.unit)
        target = verdict(figure) if thread_counts[0] == 1 else ""
        further = [f"{other[key].ratio:.2f}" if key in other else "" for other in others]
        rows.append(
            [figure.name, ours, figure.peer, theirs, f"{figure.ratio:.2f}", target, *further]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def verdict(figure: Figure) -> str:
    if figure.target is None:
        return ""
    return f"{figure.target:.3g}" + ("" if figure.ratio <= figure.target else " (missed)")


def processor() -> str:
    """Its model, where Linux tells that."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(NAMES)}")
    parser.add_argument("--threads", type=int, action="append", help="default: 1 and all cores")
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(NAMES):
        parser.error(f"no benchmark {sorted(unknown)}; choose from {NAMES}")

    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{processor()}, {os.cpu_count()} cores, NumPy {np.__version__}, ", end="")
    print(f"{blas['internal_api']} {blas['version']} with the {blas.get('architecture')} kernel")
    thread_counts = sorted(set(arguments.threads or (1, os.cpu_count() or 1)))
    for name in arguments.names or NAMES:
        print(f"\n{name}\n", flush=True)
        print(table(name, thread_counts))


if __name__ == "__main__":
    main()
