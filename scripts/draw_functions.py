"""Draws docs/images/functions.png: each elementwise function, with our derivative of it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import executor as ex
import interchange as ix
from interchange.tensors import Array

TARGET = Path(__file__).parent.parent / "docs" / "images" / "functions.png"
COLUMNS, REACH = 8, 4.0
BLUE, ORANGE = "#1f5fa8", "#e07b00"

OF_ONE = (
    "abs positive neg sign ceil floor round trunc frac square sqrt rsqrt reciprocal exp exp2 expm1 "
    "log log2 log10 log1p sin cos tan sinc asin acos atan sinh cosh tanh asinh acosh atanh deg2rad "
    "rad2deg relu sigmoid silu lgamma digamma"
)
WITH_ONE = "add sub atan2 hypot logaddexp logaddexp2 maximum minimum squared_difference remainder"
FUNCTIONS: dict[str, Callable[[ix.Value], ix.Value]] = {
    **{name: getattr(ix, name) for name in OF_ONE.split()},
    **{f"{name}(x, 1)": lambda x, name=name: getattr(x, name)(1) for name in WITH_ONE.split()},
    "mul(x, 2)": lambda x: x * 2,
    "div(x, 2)": lambda x: x / 2,
    "floor_divide(x, 2)": lambda x: x // 2,
    "pow(x, 3)": lambda x: x**3,
    "copysign(x, -1)": lambda x: x.copysign(-1),
    "ldexp(1, x)": lambda x: ix.ldexp(1, x),
    "xlogy(x, x)": lambda x: x.xlogy(x),
    "leaky_relu(x, 0.2)": lambda x: x.leaky_relu(0.2),
    "clamp(x, -1, 2)": lambda x: x.clamp(-1, 2),
    "where(x > 1, 2, x)": lambda x: ix.where(x > 1, 2, x),
    "softmax([x, 1])[0]": lambda x: ix.stack([x, ix.ones_like(x)]).softmax(0)[0],
    "log_softmax([x, 1])[0]": lambda x: ix.stack([x, ix.ones_like(x)]).log_softmax(0)[0],
    "zeta(x, 1)": ix.zeta,
    "betainc(2, 3, x)": lambda x: ix.betainc(2, 3, x),
}
# How far the axes reach, where the usual would hide the curve.
WIDTHS = {"asin": 1.2, "acos": 1.2, "atanh": 1.2, "betainc(2, 3, x)": 1.2, "deg2rad": 180}
HEIGHTS = {"rad2deg": 240, "sigmoid": 1.2, "softmax([x, 1])[0]": 1.2}
HEIGHTS |= dict.fromkeys(("sin", "cos", "sinc", "tanh", "frac", "sign", "betainc(2, 3, x)"), 2)


def broken_at_jumps(curve: Array, height: float) -> Array:
    curve = np.where(np.isfinite(curve), curve, np.nan)
    steps = np.abs(np.diff(curve, prepend=curve[0]))
    return np.where(steps > height / 25, np.nan, curve)


def draw(axes: Axes, name: str) -> None:
    width, height = WIDTHS.get(name, REACH), HEIGHTS.get(name, REACH)
    points = np.linspace(-width, width, 4000)
    x = ix.input("x", "float64", ["n"])
    y = FUNCTIONS[name](x)
    values, slopes = ex.evaluate([y, ix.gradients(y.sum(), x)], {"x": points})
    axes.axhline(0, color="0.85", linewidth=0.6)
    axes.axvline(0, color="0.85", linewidth=0.6)
    slopes = np.where(np.isfinite(values), slopes, np.nan)
    axes.plot(points, broken_at_jumps(values, height), BLUE, linewidth=1.8, label="f(x)")
    axes.plot(points, broken_at_jumps(slopes, height), ORANGE, linewidth=1.1, label="df/dx")
    axes.set(xlim=(-width, width), ylim=(-height, height))
    axes.set_title(name, fontsize=9, pad=3)
    axes.tick_params(labelsize=7, length=2, colors="0.35")
    axes.spines[:].set_color("0.7")


def sheet() -> Figure:
    rows = -(-len(FUNCTIONS) // COLUMNS)
    figure = Figure(figsize=(1.75 * COLUMNS, 1.5 * rows), layout="constrained")
    for index, name in enumerate(FUNCTIONS):
        draw(figure.add_subplot(rows, COLUMNS, index + 1), name)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return figure


if __name__ == "__main__":
    sheet().savefig(TARGET, dpi=100, metadata={"Software": None})
