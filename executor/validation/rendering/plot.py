"""The error that each node adds, along the graph, as inline SVG."""

from collections.abc import Iterator
from math import log10

from executor.validation.rendering.markup import Markup, tag
from executor.validation.results import Results

_WIDTH, _HEIGHT = 1000, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 984, 14, 262
# Powers of ten. What lies beyond is drawn at the edge.
_LOWEST, _HIGHEST = -4, 6
_COLOURS = 5


def plot(report: Results) -> Markup:
    sides = list(dict.fromkeys(row.backend for row in report.nodes))
    last = max([1, *(row.position for row in report.nodes), *(f.position for f in report.faults)])
    faults = {(fault.backend, fault.position): n for n, fault in enumerate(report.faults)}
    marks = []
    for row in report.nodes:
        if (row.backend, row.position) not in faults:
            title = tag("title", f"{row.node} ({row.op_type}), {row.backend}: {row.error:.2g}")
            colour = f"side-{sides.index(row.backend) % _COLOURS}"
            place = {"cx": _x(row.position, last), "cy": _y(row.excess)}
            marks.append(tag("circle", title, r=2.5, class_=colour, **place))
    measured = {(row.backend, row.position): row.excess for row in report.nodes if row.excess > 1}
    for key, number in faults.items():
        place = {"cx": _x(max(key[1], 0), last), "cy": _y(measured.get(key, 10**_HIGHEST))}
        circle = tag("circle", tag("title", str(report.faults[number])), r=5, **place)
        marks.append(tag("a", circle, href=f"#fault-{number}", class_="fault"))
    caption = "The error that each node adds, as a multiple of its tolerance."
    drawing = tag(
        "svg",
        *_axes(last),
        *marks,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=caption,
    )
    keys = [(side, f"side-{number % _COLOURS}") for number, side in enumerate(sides)]
    keys += [("fault", "fault")] * bool(faults)
    legend = (tag("span", name, class_=f"key {colour}") for name, colour in keys)
    return tag("figure", drawing, tag("figcaption", caption, *legend))


def _x(position: int, last: int) -> float:
    return _LEFT + 8 + (_RIGHT - _LEFT - 16) * position / last


def _y(excess: float) -> float:
    power = min(max(log10(excess), _LOWEST), _HIGHEST) if excess > 0 else _LOWEST
    return _BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST)


def _axes(last: int) -> Iterator[Markup]:
    for power in range(_LOWEST, _HIGHEST + 1, 2):
        y = _y(10.0**power)
        label = {_LOWEST: "≤ 1e-4", 0: "tolerance", _HIGHEST: "≥ 1e6"}.get(power, f"1e{power}")
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid" if power else "limit")
        yield tag("text", label, x=_LEFT - 6, y=y + 4, text_anchor="end")
    for position in sorted({last * fifth // 5 for fifth in range(6)}):
        yield tag("text", str(position), x=_x(position, last), y=_BOTTOM + 18, text_anchor="middle")
    middle = (_LEFT + _RIGHT) / 2
    yield tag("text", "node, in graph order", x=middle, y=_HEIGHT - 4, text_anchor="middle")
