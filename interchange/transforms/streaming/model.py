"""`make_streaming`: finds the series among a model's inputs, and writes the step as a model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.calls import assume
from interchange.builder.expression import ancestors
from interchange.builder.models import LiftedModel
from interchange.builder.value import Value
from interchange.errors import InputError, ModelError, suggestion
from interchange.files import ModelLike, as_model
from interchange.files.copying import copy_model
from interchange.graph.constants import is_fed
from interchange.graph.naming import Names
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.signatures import Evidence, Overrides, Role, Signature, signature_metadata
from interchange.signatures.axes import free_axes
from interchange.signatures.recognition import Conventions
from interchange.signatures.streaming import Declaration
from interchange.signatures.timing import Timing
from interchange.transforms.streaming.conversion import Conversion, NotStreamableError
from interchange.transforms.streaming.signals import Signal

_NO_SERIES = (Role.STATE, Role.CACHE, Role.LENGTHS, Role.SHAPE, Role.RATE, Role.SETTING)


@typechecked
def make_streaming(
    model: ModelLike,
    input: str | Sequence[str] | None = None,
    axis: int | None = None,
    *,
    signature: Overrides | None = None,
) -> ir.Model:
    """A model with explicit state that gives, piece by piece, what `model` gives on a whole series.

    The result declares its stride, its delay and how to flush it, which `Stream` and `run_series`
    follow. A node that needs all of time is refused by name.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`.
        input: The input that takes the series, or several. The default is the first signal, and
            any others that share its time axis.
        axis: Its time axis, if the model's signature does not tell.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    source = as_model(model)
    declared = Conventions(source).declared
    if declared.timing is not None:
        return source
    if declared.is_framed:
        raise ModelError("The model already takes its series frame by frame. Stream it as it is.")
    names = [input] if isinstance(input, str) else list(input or ())
    return plan_streaming(source, Signature(source, signature), names, axis).to_model()


def plan_streaming(
    model: ir.Model,
    signature: Signature,
    inputs: Sequence[str] = (),
    axis: int | None = None,
    outputs: Sequence[str] | None = None,
) -> "StreamingPlan":
    """The plan along the axis that is given or known, or else the one that streams."""
    fed = [value.name or "" for value in model.graph.inputs if is_fed(value)]
    for name in inputs:
        if name not in fed:
            raise InputError(f"The model has no input {name!r}. {suggestion(name, fed)}")
    series = [n for n in fed if signature[n].shape != () and signature[n].role not in _NO_SERIES]
    declared = Conventions(model).declared
    leads = [*inputs, *filter(None, [declared.input])]
    leads += sorted(series, key=lambda name: signature[name].is_marker)
    leads += [name for name in fed if signature[name].shape]
    if leads and signature[leads[0]].role in _NO_SERIES:  # Its name may have paired it as state.
        signature = signature.updated({leads[0]: {"role": Role.SIGNAL, "source": None}})
    if not leads or (shape := signature[leads[0]].shape) is None:
        raise InputError("No input with a declared rank takes a series. Declare its shape.")
    lead, meaning = leads[0], signature[leads[0]]

    def along(axis: int) -> StreamingPlan:
        axes = {lead: axis}
        for name in (name for name in dict.fromkeys([*inputs, *series]) if name != lead):
            if (found := _shared_axis(signature, name, lead, axis, name in inputs)) is not None:
                axes[name] = found
        return StreamingPlan(model, signature, axes, outputs)

    if axis is not None and not -len(shape) <= axis < len(shape):
        raise InputError(f"The input {lead!r} has {len(shape)} axes, so no axis {axis}.")
    axis = next((a for a in (axis, declared.time_axis, meaning.time_axis) if a is not None), None)
    if axis is not None:
        return along(axis % len(shape))
    free = [a for a in free_axes(shape) if a != meaning.known("batch_axis")]
    sizes = [a for a, size in enumerate(shape) if isinstance(size, int) and size > 1]
    for candidates in (free, [a for a in sizes if a != meaning.known("batch_axis")]):
        plans = {}
        for candidate in candidates:
            with suppress(NotStreamableError):
                plans[candidate] = along(candidate)
        if len(found := [a for a, plan in plans.items() if not plan.is_pointwise]) == 1:
            return plans[found[0]]
        if found:
            raise InputError(f"Time may be any of the axes {found} of {lead!r}. Say which: axis=N.")
    if not free and not sizes:
        raise InputError(f"The input {lead!r} has no axis that could be time. Say which: axis=N.")
    return along((free or sizes)[-1])


def _shared_axis(
    signature: Signature, name: str, lead: str, axis: int, is_named: bool
) -> int | None:
    """The axis of an input that runs along the time axis of the `lead`, if it has one."""
    shape, leading = signature[name].shape or (), signature[lead].shape or ()
    size, (own, evidence) = leading[axis], signature[name].fact("time_axis")
    if isinstance(size, str) and size in shape:
        return shape.index(size)
    is_alike = len(shape) == len(leading) and shape[axis] == size
    if own is not None and (is_named or not evidence.is_guess or None in (size, shape[own])):
        return int(own) if type(shape[own]) is not int or shape[own] == size else None
    if is_named and not is_alike:
        raise InputError(f"Cannot tell the time axis of {name!r}. Give it in `signature`.")
    return axis if is_alike and (is_named or evidence is Evidence.DEFAULT) else None


class StreamingPlan:
    """How a model streams along these `axes` of its inputs. It raises if the model cannot."""

    def __init__(
        self,
        model: ir.Model,
        signature: Signature,
        axes: Mapping[str, int],
        outputs: Sequence[str] | None = None,
    ) -> None:
        self.axes, self._signature = dict(axes), signature
        self.lead = next(iter(axes))
        size = (signature[self.lead].shape or ())[axes[self.lead]]
        self.fixed = size if isinstance(size, int) else None
        """The length that the model was exported for, if it takes no other."""
        self._lifted = lifted = LiftedModel(self._with_named_sizes(copy_model(model)))
        for name in outputs or ():
            if name not in lifted.tensors:
                hint = suggestion(name, lifted.tensors)
                raise InputError(f"The model has no tensor {name!r}. {hint}")
        self._outputs = {name: lifted.tensors[name] for name in outputs or ()} or lifted.outputs
        self._series = {lifted.tensors[name].term: axis for name, axis in axes.items()}
        try:
            self.conversion = Conversion(self._series, self._outputs, self.fixed)
        except NotStreamableError as error:
            error.takes_one_length |= self.fixed is not None
            raise

    def _with_named_sizes(self, model: ir.Model) -> ir.Model:
        """Time is free, and each free size has a name, by which the states can refer to it."""
        shapes = {v: declared_shape(v) for v in model.graph.inputs if is_fed(v)}
        names = Names(s for shape in shapes.values() for s in shape or () if isinstance(s, str))
        time, batch = names.unique("window"), names.unique("batch")
        for value, shape in shapes.items():
            meaning, sizes = self._signature[value.name or ""], list(shape or ())
            for axis, size in enumerate(sizes):
                if axis == self.axes.get(meaning.name):
                    sizes[axis] = time
                elif size is None:
                    is_batch = axis == meaning.batch_axis
                    sizes[axis] = batch if is_batch else names.unique(f"{value.name}_{axis}")
            value.shape = None if shape is None else ir.Shape(sizes)
        for value in model.graph.outputs:
            value.shape = value.shape if value.is_graph_input() else None
        return model

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether the model gives the same on any pieces just as it is."""
        return self._is_in_step and not self.conversion.states

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether it would, if only its cells kept their state."""
        states = self.conversion.states
        cells = [state.call for state in states if traits(state.call).states]
        return (
            self._is_in_step
            and bool(cells)
            and not self.conversion.step.counts
            and all(state.call is None or state.call in cells for state in states)
        )

    @property
    def _is_in_step(self) -> bool:
        signals = self.conversion.signals.values()
        is_prompt = all(y.length.start == y.delay == 0 for y in signals)
        return is_prompt and self.conversion.stride == 1 and not self.conversion.needs_end

    @cached_property
    def timing(self) -> Timing:
        conversion = self.conversion
        return Timing(
            series=self.axes,
            stride=conversion.stride,
            outputs=conversion.timings(),
            latency=conversion.latency,
            receptive_field=conversion.receptive_field,
            flush=conversion.flush if conversion.needs_end else None,
            length_rules=conversion.length_rules(),
        )

    def to_model(self) -> ir.Model:
        conversion, lifted = self.conversion, self._lifted
        if not conversion.needs_end:  # Then the step need not look out for the end either.
            conversion = Conversion(self._series, self._outputs, self.fixed, sees_end=False)
        outputs = {name: _declared(y) for name, y in conversion.outputs.items()}
        if conversion.stride > 1:
            name, first = next(iter(outputs.items()))
            outputs[name] = _guarded(first, conversion.step.window, conversion.stride)
        following = {
            f"{state.input.name} next": assume(state.following, state.input.type)
            for state in conversion.states
        }
        lifted.outputs = outputs | following
        read = set(ancestors(y.term for y in lifted.outputs.values())[0])
        # Lengths are all that the step may do without, since every row lasts as the series does.
        inputs = [
            x
            for x in lifted.inputs
            if x.term in read or self._signature[x.name or ""].role is not Role.LENGTHS
        ]
        lifted.inputs = inputs + [state.input for state in conversion.states]
        model = lifted.to_model()
        self._declare(model, conversion)
        return model

    def _declare(self, model: ir.Model, conversion: Conversion) -> None:
        """Names the states, and says in the metadata how to run the model."""
        graph, step = model.graph, conversion.step
        inner = (value.name or "" for node in graph.all_nodes() for value in node.outputs)
        ports = {value.name: value for value in (*graph.inputs, *graph.outputs)}
        names = Names([*map(str, ports), *graph.initializers, *inner])
        matcher = self._signature.match_state(dict.fromkeys(self.axes))
        pairs = {
            pair.input: pair.output
            for pair in matcher.pairs
            if pair.output in ports and any(matcher.cells(pair.input))
        }
        said = {
            name: dict(fields) for name, fields in self._signature.given.items() if name in ports
        }
        for name, axis in self.axes.items():
            said[name] = {**said.get(name, {}), "time_axis": axis}
        length_input, numbers = None, iter(range(len(conversion.states)))
        for state in conversion.states:
            first, second = ports[state.input.name], ports[f"{state.input.name} next"]
            stem = "position" if state is step.clock else "length" if state is step.end else ""
            first.name = name = names.unique(stem or f"state_{next(numbers)}")
            second.name = pairs[name] = names.unique(f"{name}_next")
            length_input = name if state is step.end else length_input
            if (grows := state.growing_axis) is not None:
                said[name] = {"role": Role.CACHE, "time_axis": grows}
                for value in (first, second):
                    value.shape = ir.Shape(value.shape or ())
                    value.shape[grows] = f"{value.name}_length"
        old = Conventions(self._lifted.source).declared
        declaration = Declaration(
            self.lead,
            rate=old.rate,
            rate_input=old.rate_input,
            time_axis=self.axes[self.lead],
            state=pairs,
            alphabet=old.alphabet,
            timing=replace(self.timing, length_input=length_input),
        )
        model.metadata_props.update(declaration.metadata() | signature_metadata(said))


def _declared(y: Signal | Value) -> Value:
    if not isinstance(y, Signal):
        return y
    sizes = list(y.value.type.shape or ())
    sizes[y.axis] = None
    return assume(y.value, y.value.type.with_shape(sizes))


def _guarded(y: Value, window: Value, stride: int) -> Value:
    """`y`, from nodes that fail on a window that would put the state out of step."""
    is_wrong = op.greater(op.mod(window, stride), 0)
    zero = zero_unless(is_wrong, f"the_window_must_be_a_multiple_of_{stride}")
    return assume(op.reshape(y, op.add(op.shape(y), zero), allowzero=1), y.type)
