"""A picture of a stream's results over time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from executor.data.plots import new_figure, save_figure
from interchange.plain_text import inert
from interchange.tensors import Array

_POINTS = 4000
_MOST_LINES = 8
_MOST_PANELS = 12


def plot_results(results: Mapping[str, Array], path: Path, samples: int, rate: int | None) -> None:
    """A panel for each result: lines for a few values, and a heat map for many."""
    shown = [(name, x) for name, x in results.items() if x.size and x.dtype != object]
    count = max(1, min(len(shown), _MOST_PANELS))
    figure = new_figure(10, 1 + 2 * count)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for panel, (name, values) in zip(panels, shown, strict=False):
        panel.set_title(inert(name), parse_math=False, loc="left")
        _draw(panel, values.reshape(len(values), -1), samples / (rate or 1))
    panels[-1].set_xlabel("seconds" if rate else "samples")
    save_figure(figure, path)


def _draw(panel: Any, values: Array, end: float) -> None:
    # A long result is shown by the extremes of its stretches, so that no peak is lost.
    starts = np.arange(0, len(values), -(-len(values) // _POINTS))
    low, high = (np.asarray(f.reduceat(values, starts), float) for f in (np.minimum, np.maximum))
    if values.shape[1] > _MOST_LINES:
        extent = (0, end, -0.5, values.shape[1] - 0.5)
        image = panel.imshow(
            high.T, aspect="auto", origin="lower", extent=extent, interpolation="nearest"
        )
        panel.figure.colorbar(image, ax=panel)
        return
    times = starts * end / len(values)
    for column in range(values.shape[1]):
        (line,) = panel.plot(times, high[:, column], linewidth=1, label=str(column))
        panel.fill_between(
            times, low[:, column], high[:, column], color=line.get_color(), linewidth=0
        )
    if values.shape[1] > 1:
        panel.legend(loc="upper right", ncols=values.shape[1], fontsize="small")
    panel.set_xlim(0, end)
