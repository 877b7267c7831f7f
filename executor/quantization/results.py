"""What a search arrives at."""

from dataclasses import asdict, dataclass, field
from math import log10
from typing import Any, NamedTuple

import onnx_ir as ir

from executor.pipelines.folder import Folder
from executor.pipelines.folder_writing import write_folder
from executor.validation.rendering.markup import Markup, tag
from executor.validation.rendering.page import document, table
from interchange.files import atomic, save
from interchange.files.storage import PathLike
from interchange.limits import describe_bytes

RESULT_VERSION = 1
_NOT_PLAIN = ("model", "folder", "parts")


class Plan(NamedTuple):
    choices: frozenset[Any]
    predicted: float
    """The square of the error that it should have."""
    is_narrowed: bool


@dataclass(frozen=True)
class Point:
    """A model that was run: the bytes of its weights, and its error."""

    size: int
    error: float


@dataclass(frozen=True, repr=False)
class QuantizationResult:
    model: ir.Model
    to: str
    error: float
    """On the samples that were held back."""
    max_error: float
    kept: dict[str, str]
    """For each layer or node that stayed wider, its type and the reason. The worst come first."""
    size: int
    size_before: int
    """The bytes of the weights."""
    seconds: float
    seconds_before: float
    """The time of one sample on the backend."""
    curve: list[Point]
    notes: list[str]
    folder: Folder | None = None
    """The exported folder that was given. `model` is then its decoder, or its only model."""
    parts: dict[str, "QuantizationResult"] = field(default_factory=dict)
    """For a folder, the result of each of its files. The other figures are of all together."""

    def save(self, path: PathLike) -> None:
        """Writes the model or, for a folder, a copy of it with the new models."""
        if self.folder is None:
            save(self.model, path)
        else:
            write_folder(self.folder, {name: own.model for name, own in self.parts.items()}, path)

    @property
    def ok(self) -> bool:
        """Whether the budget is met. If not, `model` is the most exact one in the wanted type."""
        return self.error <= self.max_error

    def to_dict(self) -> dict[str, Any]:
        plain = {name: x for name, x in vars(self).items() if name not in _NOT_PLAIN}
        return {
            "version": RESULT_VERSION,
            "ok": self.ok,
            **plain,
            "curve": list(map(asdict, self.curve)),
            **(
                {"parts": {n: own.to_dict() for n, own in self.parts.items()}} if self.parts else {}
            ),
        }

    @property
    def headline(self) -> str:
        if self.ok:
            return f"OK: {self.to} at an error of {self.error:.3g}, within {self.max_error:g}."
        return f"FAILED: {self.to} reaches an error of {self.error:.3g}, over {self.max_error:g}."

    def figures(self) -> list[list[str]]:
        """A row for each of size, time and error: before, after, and their ratio."""
        sizes, times = (self.size_before, self.size), (self.seconds_before, self.seconds)
        return [
            ["Size", *map(describe_bytes, sizes), f"{sizes[1] / (sizes[0] or 1):.2f}"],
            ["Time", *(f"{time * 1e3:.3g} ms" for time in times), f"{times[1] / times[0]:.2f}"],
            ["Error", "0", f"{self.error:.3g}", ""],
        ]

    def write_html(self, path: PathLike) -> None:
        """Writes one self-contained page."""
        points = [[describe_bytes(point.size), f"{point.error:.3g}"] for point in self.curve]
        sections = {
            "Before and after": table(["", "Before", "After", "Ratio"], self.figures()),
            "Size against error": tag("div", self._chart(), table(["Size", "Error"], points) or ""),
            "What stayed wider": table(["Layer", "Why"], map(list, self.kept.items())),
            "Notes": table(["Note"], ([note] for note in self.notes)),
        }
        with atomic(path) as file:
            file.write(
                document("onnxloom quantize", self.to, self.headline, self.ok, sections).encode()
            )

    def _chart(self) -> Markup:
        """Size to the right, and the error upwards in decades, with the budget dashed."""
        shown = [point for point in self.curve if 0 < point.error < float("inf")]
        levels = [log10(error) for error in (self.max_error, *(point.error for point in shown))]
        low, span = min(levels), max(max(levels) - min(levels), 0.5)
        ys = [round(180 - 160 * (level - low) / span, 1) for level in levels]
        xs = [round(20 + 560 * min(point.size / (self.size_before or 1), 1), 1) for point in shown]
        style = {"stroke": "currentColor", "fill": "none"}
        return tag(
            "svg",
            tag("path", d=f"M20 {ys[0]}H580", stroke_dasharray="4 4", **style),
            tag(
                "text",
                f"budget {self.max_error:g}",
                x=490,
                y=ys[0] - 5,
                fill="currentColor",
                font_size=12,
            ),
            tag(
                "polyline",
                points=" ".join(f"{x},{y}" for x, y in zip(xs, ys[1:], strict=True)),
                **style,
            ),
            *(
                tag("circle", cx=x, cy=y, r=3, fill="currentColor")
                for x, y in zip(xs, ys[1:], strict=True)
            ),
            tag("path", d="M20 10V190H580", **style),
            tag("text", "the original's size", x=480, y=205, fill="currentColor", font_size=12),
            viewBox="0 0 600 210",
            width=600,
        )

    def __repr__(self) -> str:
        return f"<{self.headline} {describe_bytes(self.size)}, {len(self.kept)} kept wider>"
