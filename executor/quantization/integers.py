"""Chooses each layer's width and form: the cheapest whose errors together fit an allowance."""

import gc
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from executor.quantization.options import Evidence, Option, Smoothing, best_smoothing, options_for
from executor.quantization.results import Plan
from executor.quantization.samples import Samples
from executor.quantization.sensitivity import sensitivities
from executor.quantization.statistics import Inputs, observe
from executor.validation.context import ProgressCallback
from interchange.files.copying import copy_model
from interchange.tensors import Array
from interchange.transforms.precision.integers import Form, Range, result_of, write_integers
from interchange.transforms.precision.layers import Kind, Layer, find_layers
from interchange.transforms.precision.probing import Probe, noise_probe
from interchange.transforms.precision.rounding import Compensation, Grid, round_matrix

_MARGIN = 1.1  # A static range is this much wider than what the samples showed.


class IntegerPlanner:
    """A plan has an option for each layer."""

    def __init__(
        self,
        model: ir.Model,
        bits: int,
        samples: Samples,
        activations: str,
        own_operators: bool,
        show: ProgressCallback,
    ) -> None:
        self._model, self._bits, self._own_operators = model, bits, own_operators
        self._is_static = activations == "static"
        self._layers = layers = find_layers(model)
        probes = {name: _probe(layer) for name, layer in layers.items()}
        effects = sensitivities(
            model, samples, list(probes.values()), partial(show, "Ranking layers")
        )
        gc.collect()  # The gradient's graph is a cycle, and holds transposed weights.
        self._inputs = self._observed(samples, partial(show, "Reading ranges"))
        compensations = {
            value: own.compensation() for value, own in self._inputs.items() if own.rows
        }
        self._evidence: dict[str, Evidence] = {}
        groups = defaultdict(list)
        for name, layer in layers.items():
            x = _only_input(layer)
            inputs = self._inputs[x] if x in compensations else None
            compensation = compensations[x] if x and inputs else Compensation.none(1)
            found = None if effects is None else effects.get(probes[name])
            evidence = self._evidence[name] = _evidence(layer, found, compensation, inputs)
            if inputs and layer.nodes(Kind.PRODUCT) and activations != "none":
                groups[x].append(evidence)
        smoothings = {
            x: best_smoothing(group, Grid(8, paired=True), is_static=self._is_static)
            for x, group in groups.items()
        }
        self._options = {
            name: options_for(
                evidence,
                bits,
                activations,
                smoothings.get(_only_input(evidence.layer)),
                own_operators,
            )
            for name, evidence in self._evidence.items()
        }
        self._forms: dict[str, tuple[Option, Form]] = {}

    def _observed(
        self, samples: Samples, advance: Callable[[int, int], None]
    ) -> dict[ir.Value, Inputs]:
        wanted: dict[ir.Value, Inputs] = {}
        for layer in self._layers.values():
            for node in layer.nodes(Kind.CONVOLUTION) if self._is_static else ():
                wanted.setdefault(result_of(node), Inputs(None))
            if (x := _only_input(layer)) and layer.nodes(Kind.PRODUCT):
                wanted[x] = Inputs(layer.shape[1])
            elif x:
                wanted.setdefault(x, Inputs(None))
        observe(self._model, samples.guiding, wanted, advance)
        return wanted

    def plan(self, allowance: float) -> Plan:
        """From the cheapest options, takes the steps that buy the most error for their cost."""
        chosen = {n: min(own, key=lambda o: (o.cost, o.error)) for n, own in self._options.items()}

        def best_step(name: str) -> tuple[float, Option]:
            now = chosen[name]
            steps = (
                ((now.error - o.error) / max(o.cost - now.cost, 1), o) for o in self._options[name]
            )
            return max(steps, key=lambda step: step[0])

        steps = {name: best_step(name) for name in chosen}
        while (total := sum(option.error for option in chosen.values())) > allowance:
            name = max(steps, key=lambda name: steps[name][0])
            chosen[name] = steps[name][1]
            steps[name] = best_step(name)
        # The last step may have bought more than was needed, which others can now spend.
        for name in sorted(chosen, key=lambda name: -chosen[name].cost):
            room = allowance - total + chosen[name].error
            cheapest = min(
                (o for o in self._options[name] if o.error <= room),
                key=lambda o: o.cost,
                default=chosen[name],
            )
            total, chosen[name] = total + cheapest.error - chosen[name].error, cheapest
        return self._as_plan(chosen)

    def finest(self) -> Plan:
        narrow = {n: [o for o in own if o.grid] or own for n, own in self._options.items()}
        return self._as_plan({n: min(own, key=lambda o: o.error) for n, own in narrow.items()})

    def _as_plan(self, chosen: dict[str, Option]) -> Plan:
        error = sum(option.error for option in chosen.values())
        return Plan(frozenset(chosen.items()), error, any(o.grid for o in chosen.values()))

    def write(self, plan: Plan) -> ir.Model:
        forms = {}
        for name, option in sorted(plan.choices, key=lambda choice: choice[0]):
            if option is not self._options[name][0]:
                if self._forms.get(name, (None,))[0] is not option:
                    self._forms[name] = option, self._form(self._evidence[name], option)
                forms[name] = self._forms[name][1]
        model = copy_model(self._model)
        write_integers(model, forms, explicit=self._is_static, own_operators=self._own_operators)
        return model

    def _form(self, evidence: Evidence, option: Option) -> Form:
        if option.grid is None:
            return Form(None)
        layer, (factors, shift) = evidence.layer, option.smoothing or (None, None)
        compensation = (
            evidence.compensation
            if evidence.compensation.spans
            else Compensation.none(layer.shape[1])
        )
        form = Form(
            round_matrix(layer.matrix(), option.grid, compensation, factors), factors, shift
        )
        if not option.rounds_inputs or evidence.inputs is None:
            return form
        if not self._is_static:
            form.dynamic = True
        elif layer.nodes(Kind.PRODUCT):
            form.input_range = _range(evidence.inputs, option.smoothing)
        else:
            around = (v for n in layer.nodes(Kind.CONVOLUTION) for v in (n.inputs[0], result_of(n)))
            form.ranges = {v.name or "": _range(self._inputs[v], None) for v in around if v}
        return form

    def kept(self, plan: Plan) -> dict[str, str]:
        kept = {}
        for name, option in plan.choices:
            cheapest = min(self._options[name], key=lambda o: o.cost)
            is_wider = not option.grid or option.grid.bits > self._bits
            if is_wider or (cheapest.rounds_inputs and not option.rounds_inputs):
                reason = f"{cheapest.name} would add an error of about {cheapest.error**0.5:.2g}"
                kept[cheapest.error, self._layers[name].label] = f"{option.name}: {reason}"
        return {label: kept[error, label] for error, label in sorted(kept, reverse=True)}


def _range(inputs: Inputs, smoothing: Smoothing | None) -> Range:
    factors, shift = smoothing or (1, 0)
    low, high = ((np.array(x) - shift) / factors for x in (inputs.lows, inputs.highs))
    return Range(_MARGIN * float(low.min()), _MARGIN * float(high.max()))


def _only_input(layer: Layer) -> ir.Value | None:
    """What a layer multiplies, if one product or convolution is all that computes with it."""
    nodes = [*layer.nodes(Kind.PRODUCT), *layer.nodes(Kind.CONVOLUTION)]
    is_alone = len(nodes) == 1 and len(layer.readers) == 1 + len(layer.nodes(Kind.LOOKUP))
    return nodes[0].inputs[0] if is_alone else None


def _probe(layer: Layer) -> Probe:
    """At the layer's result where that has its channels, and else at the weight itself."""
    (node, kind, _), *others = layer.readers
    if kind is None or others:
        return noise_probe(layer.weight.name or "")
    name = node.outputs[0].name or ""
    if kind is Kind.LOOKUP:
        return noise_probe(name)
    return noise_probe(name, layer.shape[0], 1 if kind is Kind.CONVOLUTION else -1)


def _evidence(
    layer: Layer, found: Array | None, compensation: Compensation, inputs: Inputs | None
) -> Evidence:
    channels, features = layer.shape
    if found is None:  # With no gradient, or none that the samples reach, all layers count alike.
        power = float(np.mean(np.square(layer.matrix(), dtype=np.float32))) or 1
        found = np.array([1e-2 / power])
    if len(found) == channels > 1 or (
        len(layer.readers) == 1 and inputs and len(found) == channels
    ):
        return Evidence(layer, found, compensation, inputs)
    # One number stands for noise in every element of the weight, so the inputs are in it already.
    power = inputs.mean_square if inputs and inputs.mean_square else 1
    return Evidence(
        layer, np.full(channels, found[0] / (channels * features * power)), compensation, inputs
    )
