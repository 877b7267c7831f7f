"""`onnxloom inspect`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from executor.cli.options import JsonOption, ModelArgument, SignatureOption, parse_signature
from executor.cli.printing import echo, print_json, print_table, print_wrapped
from interchange.limits import describe_bytes
from interchange.plain_text import inert

if TYPE_CHECKING:
    import onnx_ir as ir

    from executor.summary import PortSummary, Summary

_MOST_PORTS, _MOST_WEIGHTS, _MOST_METADATA, _MOST_CHARACTERS = 12, 5, 10, 200


def command(
    model: ModelArgument,
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="List every input, output, weight and property.")
    ] = False,
    nodes: Annotated[bool, typer.Option("--nodes", help="List the nodes too.")] = False,
    meanings: SignatureOption = None,
    as_json: JsonOption = False,
) -> None:
    """Summarise a model: its inputs, outputs, operators and weights."""
    from executor.summary import summarize
    from interchange.files import load

    loaded = load(model)
    summary = summarize(loaded, **parse_signature(meanings))
    listed = _node_rows(loaded.graph) if nodes else []
    if as_json:
        print_json(asdict(summary) | ({"node_list": listed} if nodes else {}))
        return
    echo(inert(model), "bold")
    print_table(["", ""], _overview(summary, everything))
    for title, ports in (("Input", summary.inputs), ("Output", summary.outputs)):
        _section([title, "Type", ""], _port_rows(ports), None if everything else _MOST_PORTS)
    meant = [_meaning_cells(p) for p in (*summary.inputs, *summary.outputs) if p.meaning]
    columns = ["Signature", "Role", "Batch axis", "Time axis", ""]
    _section(columns, meant, None if everything else _MOST_PORTS)
    echo("\nOperators", "bold")
    print_wrapped([f"{name} {count:,}" for name, count in summary.operators.items()])
    weights = [
        (f"{w.readable} ({w.name})" if w.readable else w.name, w.type, describe_bytes(w.bytes))
        for w in summary.weights
    ]
    _section(["Weight", "Type", "Size"], weights, None if everything else _MOST_WEIGHTS)
    properties = [(key, _clipped(text, everything)) for key, text in summary.metadata.items()]
    _section(["Property", "Value"], properties, None if everything else _MOST_METADATA)
    _section(["Node", "Operator", "Inputs", "Outputs"], list(map(_node_cells, listed)), None)
    if summary.notes:
        echo()
    for text in summary.notes:
        echo(f"Note: {inert(text)}", "yellow")


def _overview(summary: "Summary", everything: bool) -> list[tuple[str, str]]:
    sizes: Counter[str] = Counter()
    for weight in summary.weights:
        sizes[weight.dtype] += weight.bytes
    by_type = ", ".join(f"{describe_bytes(size)} of {dtype}" for dtype, size in sizes.most_common())
    elements = sum(weight.elements for weight in summary.weights)
    bodies = {"subgraph": summary.subgraphs, "function": len(summary.functions)}
    inside = " and ".join(f"{n:,} {noun}{'s' * (n > 1)}" for noun, n in bodies.items() if n)
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())
    rows = {
        "Graph": summary.name,
        "About": _clipped(summary.description, everything),
        "Producer": summary.producer,
        "Opsets": f"{opsets} (IR version {summary.ir_version})",
        "Nodes": f"{summary.nodes:,}" + (f", counting those in {inside}" if inside else ""),
        "Weights": f"{elements:,} values: {by_type}" if sizes else "none",
        "As a stream": ", ".join(
            f"{key.replace('_', ' ')} {'all the past' if count is None else format(count, ',')}"
            for key, count in (summary.streaming or {}).items()
        ),
        "External data": ", ".join(summary.external_files),
    }
    return [(title, text) for title, text in rows.items() if text]


def _port_rows(ports: Sequence["PortSummary"]) -> list[tuple[str, str, str]]:
    needed_first = sorted(ports, key=lambda port: not port.required)
    return [(port.name, port.type, "" if port.required else "optional") for port in needed_first]


def _meaning_cells(port: "PortSummary") -> list[str]:
    said = {field: f"{fact['value']} ({fact['evidence']})" for field, fact in port.meaning.items()}
    more = [f"{field} {said[field]}" for field in ("polarity", "source") if field in said]
    return [
        port.name,
        *(said.get(f, "") for f in ("role", "batch_axis", "time_axis")),
        ", ".join(more),
    ]


def _section(columns: Sequence[str], rows: Sequence[Sequence[str]], most: int | None) -> None:
    if rows:
        echo()
        print_table(columns, rows[:most], right={"Size"})
    if most is not None and len(rows) > most:
        echo(f"and {len(rows) - most:,} more, which --all lists", "dim")


def _clipped(text: str, everything: bool) -> str:
    text = " ".join(text.split())
    return text if everything or len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _node_rows(graph: "ir.Graph", depth: int = 0) -> list[dict[str, Any]]:
    from interchange.graph.queries import node_label, operator_name, subgraphs

    rows = []
    for node in graph:
        rows.append(
            {
                "name": node_label(node),
                "operator": operator_name(node),
                "inputs": [value.name if value else "" for value in node.inputs],
                "outputs": [value.name for value in node.outputs],
                "depth": depth,
            }
        )
        rows += [row for body in subgraphs(node) for row in _node_rows(body, depth + 1)]
    return rows


def _node_cells(row: dict[str, Any]) -> tuple[str, ...]:
    name = "  " * row["depth"] + row["name"]
    return name, row["operator"], ", ".join(row["inputs"]), ", ".join(row["outputs"])
