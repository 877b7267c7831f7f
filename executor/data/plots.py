"""Files for figures. They need the `plot` extra."""

from pathlib import Path
from typing import Any

from interchange.errors import FileError
from interchange.extras import require
from interchange.files.storage import PathLike, atomic, check_writable


def check_plot_path(path: PathLike) -> Path:
    """Refuses a path that `save_figure` would, so that no run is wasted."""
    target = check_writable(path)
    if target.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise FileError(f"Cannot tell a format from {target}. End it with .png, .svg or .pdf.")
    require("matplotlib", "plot")
    return target


def new_figure(width: float, height: float) -> Any:
    """A figure of this size in inches, which needs no display."""
    return require("matplotlib.figure", "plot").Figure((width, height), layout="constrained")


def save_figure(figure: Any, path: PathLike) -> None:
    target = check_plot_path(path)
    with atomic(target) as file:
        figure.savefig(file, format=target.suffix[1:].lower(), dpi=120)
