"""Chooses the nodes and weights that take a half type."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from executor.quantization.results import Plan
from executor.quantization.samples import Samples
from executor.quantization.sensitivity import sensitivities
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.numerics.reference import Reference
from interchange.files.copying import copy_model
from interchange.graph.constants import is_stored
from interchange.graph.extraction import extract
from interchange.graph.queries import node_label, operator_name
from interchange.operators import traits
from interchange.tensors import DType, onnx_type
from interchange.transforms.inference import infer_terms
from interchange.transforms.precision import masks
from interchange.transforms.precision.halves import Sites, describe_site, narrowed, write_halves
from interchange.transforms.precision.probing import rounding_probe

_HEADROOM = 4  # Inputs that the samples lack may be this much larger.
_BYTES_OF_A_NODE = 2**14  # To keep this many bytes of weights wide is as bad as one more node.
_Example = tuple[ir.Node, list[Any]]


class HalfPlanner:
    """A plan is the sites that stay float32 for the sake of the budget."""

    def __init__(
        self,
        model: ir.Model,
        dtype: DType,
        samples: Samples,
        backend: Candidate,
        advance: Callable[[int, int], None],
    ) -> None:
        self._model, self._dtype = model, dtype
        limit = float(ml_dtypes.finfo(dtype).max) / _HEADROOM  # type: ignore[no-untyped-call]
        if huge := masks.mask_values(model, limit):
            masks.clamp(model, huge)
            samples.notes.append(f"Mask constants were clamped to {masks.MASKED:g}.")
        self._sites = sites = Sites(model, dtype)
        self._touching = {v: {w, *readers} - {None} for v, w, readers in sites.tensors()}
        self._every = {str(site) for own in self._touching.values() for site in own}
        largest, examples = self._observe(samples)
        self._reasons = self._without_kernel(backend, examples)
        for value, size in largest.items():
            if size > limit and value in self._touching:
                reason = f"{value.name} reaches {size:.3g}, too near to overflow"
                self._reasons |= dict.fromkeys(map(str, self._touching[value]), reason)
        probes = {v: rounding_probe(v.name or "", dtype) for v in self._touching}
        found = sensitivities(model, samples, list(probes.values()), advance)
        self._errors = {
            value: 1e-8 if found is None else float(found[each][0]) if each in found else 0.0
            for value, each in probes.items()
        }

    def _observe(self, samples: Samples) -> tuple[dict[ir.Value, float], dict[str, _Example]]:
        """The largest magnitude of each tensor, and one call of each operator."""
        examples: dict[str, _Example] = {}
        nodes = set(self._sites.nodes.values())
        sizes: dict[ir.Value, float] = defaultdict(float)

        def watch(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            if node in nodes and not traits(node).control_flow:
                examples.setdefault(operator_name(node), (node, list(inputs)))
            pairs = (
                *zip(node.inputs, inputs, strict=False),
                *zip(node.outputs, outputs, strict=False),
            )
            for value, x in pairs:
                if value in self._touching and not (value.is_initializer() and value in sizes):
                    top = np.max(np.abs(x), initial=0, where=np.isfinite(x))
                    sizes[value] = max(sizes[value], float(top))

        reference = Reference(self._model)
        for sample in (*samples.guiding, *samples.confirming):
            reference.native(sample.feeds, watch)
        return sizes, examples

    def _without_kernel(self, backend: Candidate, examples: dict[str, _Example]) -> dict[str, str]:
        """Runs one narrowed node of each operator on the backend."""
        write_halves(narrow := copy_model(self._model), self._dtype, self._every)
        terms, nodes = infer_terms(narrow), {node.name: node for node in narrow.graph.all_nodes()}
        problems: dict[str, str | None] = dict.fromkeys(examples)
        for name, (original, arrays) in examples.items():
            node = nodes[original.name]
            outputs = [value for value in node.outputs if value.name]
            for value in filter(terms.__contains__, (*filter(None, node.inputs), *outputs)):
                value.type = value.type or ir.TensorType(onnx_type(terms[value].type.dtype))
            piece = extract(narrow, [node], outputs)
            given = {v.name: x for v, x in zip(node.inputs, arrays, strict=False) if v}
            feeds = {
                v.name or "": narrowed(given[v.name], self._dtype)
                if v.dtype == onnx_type(self._dtype)
                else given[v.name]
                for v in piece.graph.inputs
            }
            try:
                backend.run(piece, feeds)
            except RuntimeFailure:
                problems[name] = f"{backend.name} does not run {name} in {self._dtype.name}"
        unreached = "no sample reaches this operator"
        return {
            site: problem
            for site, node in self._sites.nodes.items()
            if not traits(node).control_flow
            and (problem := problems.get(operator_name(node), unreached))
        }

    def plan(self, allowance: float) -> Plan:
        wide = set(self._reasons)
        left = {v: e for v, e in self._errors.items() if not self._touching[v] <= wide}
        total = sum(left.values())
        for value in sorted(left, key=lambda v: -left[v] / self._cost(v)):
            if total <= allowance:
                break
            wide.update(map(str, self._touching[value]))
            total -= left[value]
        self._save_casts(wide)
        total = sum(e for v, e in self._errors.items() if not self._touching[v] <= wide)
        return Plan(frozenset(wide), total, is_narrowed=bool(self._every - wide))

    def finest(self) -> Plan:
        """The weights alone."""
        return Plan(frozenset(self._sites.nodes) | frozenset(self._reasons), 0, True)

    def _cost(self, value: ir.Value) -> float:
        stored = value.const_value.nbytes / 2 if value.is_initializer() and value.const_value else 0
        return len(self._touching[value]) + stored / _BYTES_OF_A_NODE

    def _save_casts(self, wide: set[str]) -> None:
        """A node among wide ones stays wide too, where that takes fewer casts."""
        edges = defaultdict(list)
        for value, writer, readers in self._sites.tensors():
            if not is_stored(value):
                for site in {writer, *readers}:
                    edges[site].append((writer, readers))

        def casts(site: str) -> int:
            """None is a port, which stays wide."""
            kinds = ({s is None or s in wide for s in (w, *readers)} for w, readers in edges[site])
            return sum(len(each) > 1 for each in kinds)

        count = -1
        while count != (count := len(wide)):
            for site in self._sites.nodes.keys() - wide:
                before = casts(site)
                wide.add(site)
                if casts(site) >= before or traits(self._sites.nodes[site]).contracts:
                    wide.remove(site)

    def write(self, plan: Plan) -> ir.Model:
        write_halves(model := copy_model(self._model), self._dtype, self._every - plan.choices)
        return model

    def kept(self, plan: Plan) -> dict[str, str]:
        effects: dict[Any, float] = defaultdict(float)
        for value, sites in self._touching.items():
            for site in sites if sites <= plan.choices else ():
                effects[site] += self._errors[value]
        kept = {node_label(node): f"float32: {why}" for node, why in self._sites.refused.items()}
        for site in sorted(plan.choices, key=lambda site: (-effects[site], site)):
            usual = f"rounding here would add an error of about {effects[site] ** 0.5:.2g}"
            reason = self._reasons.get(site, usual if effects[site] else "that saves casts")
            kept[describe_site(site, self._sites)] = f"float32: {reason}"
        return kept
