"""The results of a comparison, with the ways to show and to store them."""

from dataclasses import asdict, replace
from typing import Any

from executor.runtimes.base import Description
from executor.validation.coverage import Coverage
from executor.validation.kinds import Cause, Diagnosis, NoteKind
from executor.validation.rendering.page import write_page
from executor.validation.rendering.repro import write_repro
from executor.validation.rendering.terminal import verdict
from executor.validation.results import Fault, Layer, Measurement, Note, Results, Sample
from interchange.files.storage import PathLike

# Pickled reports look their classes up here.
__all__ = ["Fault", "Measurement", "Note", "Report", "Sample", "from_dict"]

REPORT_VERSION = 1
_UNSTORED = ("example", "feeds")
_FIGURES = ("error", "excess", "snr_db", "cosine", "total_snr_db")


class Report(Results):
    """The result of `compare`. Printing it gives the verdict."""

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values. This is what `--json` prints."""
        return {
            "version": REPORT_VERSION,
            "ok": self.ok,
            "model": self.model,
            "other": self.other,
            "seed": self.seed,
            "backends": {name: asdict(entry) for name, entry in self.backends.items()},
            "samples": [asdict(sample) for sample in self.samples],
            "faults": list(map(_plain, self.faults)),
            "notes": list(map(_plain, self.notes)),
            "outputs": list(map(_plain, self.outputs)),
            "nodes": list(map(_plain, self.nodes)),
            "layers": list(map(asdict, self.layers)),
            "coverage": list(map(asdict, self.coverage)),
        }

    def write_html(self, path: PathLike) -> None:
        """Writes one self-contained page."""
        write_page(self, path)

    def write_repro(self, folder: PathLike) -> Fault | None:
        """Writes the smallest model that shows the first fault, in the ONNX test-data layout.

        Returns that fault, or None where there is nothing to write.
        """
        return write_repro(self, folder)

    def __repr__(self) -> str:
        return "\n".join(line.text for line in verdict(self))


def from_dict(document: dict[str, Any]) -> Report:
    """Reads what `to_dict` or `--json` gave."""
    return Report(
        model=document["model"],
        other=document["other"],
        seed=document["seed"],
        backends={name: Description(**entry) for name, entry in document["backends"].items()},
        samples=[Sample(**sample) for sample in document["samples"]],
        faults=list(map(_fault, document["faults"])),
        notes=[Note(**n | {"kind": NoteKind(n["kind"])}) for n in document["notes"]],
        nodes=list(map(_measurement, document["nodes"])),
        outputs=list(map(_measurement, document["outputs"])),
        layers=tuple(map(_layer, document.get("layers", ()))),
        coverage=tuple(
            Coverage(**row | {"missed": tuple(row["missed"])})
            for row in document.get("coverage", ())
        ),
    )


def _plain(row: Fault | Note | Measurement) -> dict[str, Any]:
    fields = vars(row).items()
    return {k: str(v) if isinstance(v, str) else v for k, v in fields if k not in _UNSTORED}


def _fault(row: dict[str, Any]) -> Fault:
    diagnosis = row.get("diagnosis") and Diagnosis(row["diagnosis"])
    return replace(Fault(**row), cause=Cause(row["cause"]), diagnosis=diagnosis)


def _layer(row: dict[str, Any]) -> Layer:
    return replace(Layer(**row), snr_db=row["snr_db"] and float(row["snr_db"]))


def _measurement(row: dict[str, Any]) -> Measurement:
    # JSON has infinity only as a string.
    figures: dict[str, Any] = {key: float(row[key]) for key in _FIGURES if row[key] is not None}
    return Measurement(**row | figures)
