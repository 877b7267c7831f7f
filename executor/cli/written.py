"""How a command that makes a model ends."""

from pathlib import Path
from typing import TYPE_CHECKING

from executor.cli.printing import note, print_json, print_table

if TYPE_CHECKING:
    import onnx_ir as ir


def write_model(
    model: "ir.Model", path: Path, as_json: bool, *, external_data: bool | None = None
) -> None:
    """Saves a model, and shows what it takes and gives."""
    from executor.ports import Port
    from interchange.files import save

    save(model, path, external_data=external_data)
    sides = {"inputs": model.graph.inputs, "outputs": model.graph.outputs}
    types = {side: {p.name: p.describe() for p in map(Port.of, sides[side])} for side in sides}
    if as_json:
        print_json({"file": str(path), "opset": model.opset_imports.get(""), **types})
    else:
        rows = [(side[:-1], *port) for side, ports in types.items() for port in ports.items()]
        print_table(["", "Name", "Type"], rows)
        note(f"Wrote {path}")
