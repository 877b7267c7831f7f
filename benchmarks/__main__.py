"""Runs the benchmarks, and prints each ratio beside its peer and its target."""

import argparse
import os
import pkgutil
import platform
from importlib import import_module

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


def row(figure: Figure, threads: int) -> str:
    target = ""
    if figure.target is not None and threads == 1:
        target = f"{figure.target:.3g}" + ("" if figure.ratio <= figure.target else " (missed)")
    ours, theirs = amount(figure.ours, figure.unit), amount(figure.theirs, figure.unit)
    return f"| {figure.name} | {ours} | {figure.peer} | {theirs} | {figure.ratio:.2f} | {target} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(NAMES)}")
    parser.add_argument("--threads", type=int, action="append", help="default: 1, then all cores")
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(NAMES):
        parser.error(f"no benchmark {sorted(unknown)}; choose from {NAMES}")

    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{platform.machine()}, {os.cpu_count()} cores, NumPy {np.__version__}, ", end="")
    print(f"{blas['internal_api']} {blas['version']} with the {blas.get('architecture')} kernel")
    for threads in arguments.threads or sorted({1, os.cpu_count() or 1}):
        for name in arguments.names or NAMES:
            module = import_module(f"benchmarks.{name}")
            print(f"\n{name}, {threads} thread{'s' * (threads > 1)}\n")
            print("| Case | Ours | Peer | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
            with threadpool_limits(threads):
                for figure in module.measure(threads):
                    print(row(figure, threads), flush=True)


if __name__ == "__main__":
    main()
