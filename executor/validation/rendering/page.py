"""A report as one self-contained HTML page."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from math import inf

from executor.validation.kinds import Cause
from executor.validation.rendering.markup import Markup, tag
from executor.validation.rendering.plot import plot
from executor.validation.rendering.terminal import (
    decibels,
    depth,
    describe_layer,
    headline,
    layer_name,
)
from executor.validation.results import Fault, Measurement, Results
from interchange.files import atomic
from interchange.files.storage import PathLike

_OPEN_FAULTS = 3
_CAUSES = {
    Cause.KERNEL: "The runtime computes this operator wrongly.",
    Cause.OPTIMIZER: "The runtime's graph optimiser changes the result.",
    Cause.REFUSAL: "The runtime will not run this node.",
    Cause.CRASH: "The runtime crashed or hung.",
    Cause.MODEL: "The two sides compute different things.",
    Cause.PADDING: "The model lets padding or other rows into a row's result.",
    Cause.PRECISION: "The model's element types cannot hold the result.",
    Cause.ROUNDING: "Small errors add up to more than the tolerance.",
    Cause.SIZE: "A dimension is declared free, but the graph works at one size only.",
}


def write_page(report: Results, path: PathLike) -> None:
    with atomic(path) as file:
        file.write(render(report).encode())


def render(report: Results) -> str:
    title = f"{report.model} against {report.other}" if report.other else report.model
    sections = {
        "Error along the graph": plot(report) if report.nodes else None,
        "Faults": _faults(report.faults),
        "Layers of the module": _tree(report),
        "Notes": table(
            ["Kind", "Side", "Note"], ([n.kind, n.backend, n.message] for n in report.notes)
        ),
        "Outputs of the whole model": _measurements(report.outputs, "outputs"),
        "What ran": table(["Side", "Runtime"], ([k, str(v)] for k, v in report.backends.items())),
        "Coverage": table(
            ["Reached", "Not reached"], ([str(c), "; ".join(c.missed)] for c in report.coverage)
        ),
        f"Inputs (seed {report.seed})": table(
            ["Sample", "Input", "Value"],
            ([sample.name, *feed] for sample in report.samples for feed in sample.inputs.items()),
        ),
        "Nodes": _nodes(report),
    }
    return document("onnxloom compare", title, headline(report), report.ok, sections)


def document(
    command: str, title: str, verdict: str, ok: bool, sections: Mapping[str, Markup | None]
) -> str:
    """The frame that every page shares. An empty section is left out."""
    assets = resources.files(__package__)
    style, script = (assets.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"{command}: {title}"),
        tag("style", Markup(style)),
    )
    header = tag(
        "header",
        tag("p", f"{command} · {title}", class_="muted"),
        tag("h1", verdict),
        class_="ok" if ok else "failed",
    )
    parts = [tag("section", tag("h2", name), part) for name, part in sections.items() if part]
    body = tag("body", header, *parts, tag("script", Markup(script)))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _faults(faults: Sequence[Fault]) -> Markup | None:
    details = [_fault(fault, number) for number, fault in enumerate(faults)]
    return tag("div", *details, class_="scroll") if details else None


def _fault(fault: Fault, number: int) -> Markup:
    facts = {
        "Cause": _CAUSES[fault.cause],
        "Layer": "" if fault.layer is None else fault.layer or layer_name(""),
        "Source": fault.source,
        "Looks like": fault.diagnosis or "",
        "Tensor": fault.output,
        "Inside": fault.scope,
        "Group": ", ".join(fault.nodes),
        "Inputs": ", ".join(fault.inputs),
        "Attributes": "; ".join(fault.attributes),
        "Sample": fault.sample,
    }
    summary = tag(
        "summary",
        tag("code", fault.node),
        f" {fault.op_type} ",
        tag("span", f"{fault.cause} · {fault.backend}", class_="badge"),
    )
    rows = (part for k, v in facts.items() if v for part in (tag("dt", k), tag("dd", v)))
    content = summary, tag("p", fault.message), tag("dl", *rows)
    return tag("details", *content, id=f"fault-{number}", open=number < _OPEN_FAULTS)


def _tree(report: Results) -> Markup | None:
    blamed = {fault.layer for fault in report.faults}
    lines = [
        tag(
            "tr",
            tag(
                "td",
                describe_layer(row),
                title=row.name,
                style=f"padding-left: {0.6 + 1.2 * depth(row):.1f}rem",
            ),
            _number(inf if row.snr_db is None else row.snr_db, decibels(row.snr_db)),
            tag("td", "at fault" if row.name in blamed else "" if row.agrees else "differs"),
            class_="wrong" if row.name in blamed else None,
        )
        for row in report.layers
    ]
    head = tag("tr", *(tag("th", title, scope="col") for title in ("Layer", "SNR so far", "")))
    table = tag("table", tag("thead", head), tag("tbody", *lines), id="layers")
    return tag("div", table, class_="scroll") if lines else None


def _nodes(report: Results) -> Markup | None:
    table = _measurements(report.nodes, "nodes")
    hint = "Filter by node, operator or side"
    return table and Markup(
        tag("input", id="filter", type="search", placeholder=hint, aria_label=hint) + table
    )


def _measurements(rows: Sequence[Measurement], name: str) -> Markup | None:
    if not rows:
        return None
    has_totals = any(row.total_snr_db is not None for row in rows)
    titles = ["#", "Node" if name == "nodes" else "Output", "Operator", "Side", "Largest error"]
    titles += ["Of tolerance", "SNR", "Cosine", *["SNR so far"] * has_totals]
    head = tag("tr", *(tag("th", tag("button", title), scope="col") for title in titles))
    lines = []
    for row in rows:
        texts = (row.node if name == "nodes" else row.output, row.op_type, row.backend)
        total = inf if row.total_snr_db is None else row.total_snr_db
        cells = [
            _number(row.position, str(row.position)),
            *(tag("td", text) for text in texts),
            _number(row.error, f"{row.error:.2g}"),
            _number(row.excess, f"{row.excess:.2g} \N{MULTIPLICATION SIGN}"),
            _number(row.snr_db, decibels(row.snr_db)),
            _number(row.cosine, f"{row.cosine:.6f}"),
            *[_number(total, decibels(row.total_snr_db))] * has_totals,
        ]
        lines.append(tag("tr", *cells, class_="wrong" if row.excess > 1 else None))
    table = tag("table", tag("thead", head), tag("tbody", *lines), id=name, class_="sortable")
    return tag("div", table, class_="scroll")


def _number(value: float, text: str) -> Markup:
    return tag("td", text, data_value=f"{max(-1e300, min(value, 1e300)):.9g}")


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup | None:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    head = tag("tr", *(tag("th", title, scope="col") for title in titles))
    return tag("table", tag("thead", head), tag("tbody", *lines)) if lines else None
