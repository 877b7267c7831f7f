"""A report as one screen of text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

from executor.validation.kinds import EXPECTED, ORACLE, OTHER, Cause, NoteKind
from executor.validation.results import Fault, Layer, Measurement, Results
from interchange.plain_text import inert

_FAULTS, _LAYERS, _NOTES, _SAMPLES = 3, 5, 4, 4
_NEIGHBOURS = 4  # Lines of the tree that are shown around each layer on the way to the fault.
_LONGEST_LINE = 500


class Line(NamedTuple):
    text: str
    style: str = ""


def headline(report: Results) -> str:
    sides = [name for name in report.backends if name != ORACLE]
    if report.other:
        sides.insert(0, "the second model")
    if any(row.backend == EXPECTED for row in report.outputs):
        sides.append("the expected outputs")
    if report.ok:
        nodes = len({row.position for row in report.nodes})
        samples = counted(len(report.samples), "sample")
        who = " and ".join(filter(None, [", ".join(sides[:-1]), *sides[-1:]])) or "the model"
        return f"OK: no fault in {who}, over {counted(nodes, 'node')} and {samples}."
    first = report.faults[0]
    lead = (
        "1 fault, at" if len(report.faults) == 1 else f"{len(report.faults)} faults, the first at"
    )
    layer = "" if first.layer is None else f", in {layer_name(first.layer)}"
    return f"FAILED: {lead} {first.node} ({first.op_type}){layer}."


def layer_name(layer: str) -> str:
    return f"the layer {layer}" if layer else "the module's own forward"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decibels(snr_db: float | None) -> str:
    return "" if snr_db is None else "exact" if snr_db == inf else f"{snr_db:.1f} dB"


def verdict(report: Results) -> list[Line]:
    """The lines to print. Names from the model hold no control characters."""
    lines = [Line(headline(report), "bold green" if report.ok else "bold red")]
    for section in (
        _by_backend(report),
        _faults(report),
        _tree(report),
        _layers(report),
        _notes(report),
        _setting(report),
    ):
        if body := list(section):
            lines += [Line(""), *body]
    return [Line(_shortened(inert(line.text)), line.style) for line in lines]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 3]}..."


def _by_backend(report: Results) -> Iterator[Line]:
    """One line for each, where there are several."""
    names = [name for name in report.backends if name != ORACLE]
    for name in names if len(names) > 1 else ():
        own = [fault for fault in report.faults if fault.backend == name]
        failures = {Cause.REFUSAL: "refuses", Cause.CRASH: "crashes on"}
        found = dict.fromkeys(
            f"{failures[f.cause]} {f.op_type}"
            if f.cause in failures
            else f"wrong at {f.node} ({f.op_type})"
            for f in own
        )
        text = ", ".join(list(found)[:_FAULTS]) + ", ..." * (len(found) > _FAULTS)
        yield Line(f"{name:<{max(map(len, names))}}  {text or 'right'}", "red" if own else "green")


def _faults(report: Results) -> Iterator[Line]:
    # The ranking tells more of a second model than its second and third faults would.
    shown = report.faults[: 1 if len(report.ranking()) > 1 else _FAULTS]
    for fault in shown:
        yield from _fault(fault)
    if rest := Counter((f.op_type, f.backend) for f in report.faults[len(shown) :]):
        kinds = ", ".join(f"{n} {op_type} ({side})" for (op_type, side), n in rest.most_common(4))
        yield Line(f"More faults: {kinds}{', ...' * (len(rest) > 4)}. --html shows all.", "dim")


def _fault(fault: Fault) -> Iterator[Line]:
    place = f" in {fault.scope}" if fault.scope else ""
    yield Line(f"{fault.node} ({fault.op_type}){place}: {fault.cause}, {fault.backend}", "bold")
    if fault.layer is not None:
        source = f", at {fault.source}" if fault.source else ""
        yield Line(f"  In {layer_name(fault.layer)}{source}")
    yield Line(f"  {fault.message}")
    group = f"; group {', '.join(fault.nodes)}" if fault.nodes else ""
    sample = f"; sample {fault.sample}" if fault.sample else ""
    yield Line(f"  Tensor {fault.output}{sample}{group}", "dim")


def _tree(report: Results) -> Iterator[Line]:
    """The module's layers, opened along the way to the first that is at fault."""
    culprit = next((fault.layer for fault in report.faults if fault.layer is not None), None)
    if culprit is None or len(report.layers) < 2:
        return
    yield Line(f"{'So far':>10}  Layer", "bold")
    shown = [row for row in report.layers if _holds(row.name.rpartition(".")[0], culprit)]
    way = [number for number, row in enumerate(shown) if _holds(row.name, culprit)]
    for is_near, rows in groupby(
        enumerate(shown), lambda item: any(abs(item[0] - at) <= _NEIGHBOURS for at in way)
    ):
        if not is_near:
            yield Line(f"{'':>10}  ...", "dim")
        for _, row in rows if is_near else ():
            mark = "  <- at fault" * (row.name == culprit)
            text = f"{decibels(row.snr_db):>10}  {'  ' * depth(row)}{describe_layer(row)}{mark}"
            yield Line(text, "bold red" if mark else "" if row.agrees else "red")


def _holds(outer: str, inner: str) -> bool:
    return not outer or f"{inner}.".startswith(f"{outer}.")


def depth(layer: Layer) -> int:
    return layer.name.count(".") + bool(layer.name)


def describe_layer(layer: Layer) -> str:
    return f"{layer.name.rpartition('.')[2]} ({layer.kind})" if layer.name else layer.kind


def _layers(report: Results) -> Iterator[Line]:
    if len(ranking := report.ranking()) > 1:
        yield Line(f"{'Adds error':>10} {'So far':>9} {'Cosine':>9}  Layer, by its tensor", "bold")
        for row in ranking[:_LAYERS]:
            numbers = (
                f"{decibels(row.snr_db):>10} {decibels(row.total_snr_db):>9} {row.cosine:9.6f}"
            )
            yield Line(f"{numbers}  {row.output}")


def _notes(report: Results) -> Iterator[Line]:
    notes = sorted(report.notes, key=lambda note: list(NoteKind).index(note.kind))
    # One of each kind comes before a second of any.
    firsts = list({note.kind: note for note in reversed(notes)}.values())
    notes.sort(key=lambda note: note not in firsts)
    for note in notes[:_NOTES]:
        side = f" ({note.backend})" if note.backend else ""
        yield Line(f"{note.kind.capitalize()}{side}: {note.message}", "yellow")
    if rest := Counter(note.kind for note in notes[_NOTES:]):
        kinds = ", ".join(f"{count} {kind}" for kind, count in rest.items())
        yield Line(f"More notes: {kinds}. --html shows all.", "dim")


def _setting(report: Results) -> Iterator[Line]:
    sides = {name: str(description) for name, description in report.backends.items()}
    sides |= {OTHER: report.other} if report.other else {}
    sides |= {row.backend: "given" for row in report.outputs if row.backend == EXPECTED}
    width = max(map(len, ["reached" if report.coverage else "inputs", *sides]))
    for name, text in sides.items():
        worst = _worst([row for row in report.outputs if row.backend == name])
        yield Line(f"{name:<{width}}  {text}{worst}")
    if report.coverage:
        yield Line(f"{'reached':<{width}}  {', '.join(map(str, report.coverage))}")
    for number, sample in enumerate(report.samples[:_SAMPLES]):
        feeds = [f"{name} {text}" for name, text in sample.inputs.items()]
        more = f"; and {len(feeds) - 3} more" if len(feeds) > 3 else ""
        label = "" if number else "inputs"
        yield Line(
            f"{label:<{width}}  {sample.name}: {'; '.join(feeds[:3]) or 'none'}{more}", "dim"
        )
    rest = len(report.samples) - _SAMPLES
    more = f", and {counted(rest, 'more sample')}" if rest > 0 else ""
    yield Line(f"{'':<{width}}  seed {report.seed}{more}", "dim")


def _worst(rows: Sequence[Measurement]) -> str:
    if not rows:
        return ""
    error, snr_db = max(row.error for row in rows), min(row.snr_db for row in rows)
    return "; outputs exact" if not error else f"; outputs off by {error:.2g} ({decibels(snr_db)})"
