"""What differs between training and inference: dropout, and the statistics of batches."""

from collections.abc import Sequence

import onnx_ir as ir

from interchange.autodiff.values import gradients
from interchange.builder.expression import Call, Origin, Term, ancestors
from interchange.builder.value import Value, producer
from interchange.errors import ModelError
from interchange.files import ModelLike, as_model
from interchange.graph.constants import constant
from interchange.graph.editing import discard_unused
from interchange.graph.queries import all_nodes, is_random, node_label
from interchange.operators import traits
from interchange.ops import ones_like
from interchange.ops.dropouts import dropout_node
from interchange.ops.normalization import batch_norm_node
from interchange.ops.promotion import widened
from interchange.transforms.rewriting import equivalent, rewrite

_DEFAULT_MOMENTUM = 0.9


def eval_mode(model: ModelLike) -> ir.Model:
    """The model for inference: nothing drops out, and normalisations use their running statistics.

    A Dropout whose mode is an input of the model is left to that input.
    """
    result = as_model(model)
    for node in list(all_nodes(result)):
        position = traits(node).random_if
        if position and is_random(node) and constant(node.inputs[position]) is not None:
            _stop_dropping(node)
        elif _uses_batch_statistics(node):
            _use_running_statistics(node)
    return result


def _uses_batch_statistics(node: ir.Node) -> bool:
    """Before opset 14, it is the further outputs that say so."""
    is_asked = any(v.name for v in node.outputs[1:]) or node.attributes.get_int("training_mode")
    return bool(traits(node).running_statistics and is_asked)


def _stop_dropping(node: ir.Node) -> None:
    (x, *settings), (y, *masks) = list(node.inputs), list(node.outputs)
    assert x is not None
    node.resize_inputs(1)
    discard_unused(filter(None, settings))
    for reader in y.consumers():
        if traits(reader).chooses and list(reader.inputs[:2]) == [*masks, y]:
            _bypass(reader.outputs[0], x)
    _bypass(y, x)


def _use_running_statistics(node: ir.Node) -> None:
    statistics = []
    for position in traits(node).running_statistics:
        value = node.inputs[position]
        assert value is not None
        if (copy := value.producer()) and traits(copy).chooses and len(set(copy.inputs[1:])) == 1:
            node.replace_input_with(position, copy.inputs[1])
            discard_unused([value])
        statistics.append(node.inputs[position])
    for output, source in zip(node.outputs[1:], statistics * 2, strict=False):
        if source is not None and (output.uses() or output.is_graph_output()):
            _bypass(output, source)
    node.attributes.pop("training_mode", None)
    node.resize_outputs(1)


def _bypass(value: ir.Value, source: ir.Value) -> None:
    """Has `source` read in place of a value. An output of the graph keeps its name."""
    if value.is_graph_output():
        node = value.producer()
        assert node is not None
        copy = ir.Value(name=value.name, type=value.type, shape=value.shape)
        node.append(ir.Node("", "Identity", [source], outputs=[copy], name=f"{value.name}/copy"))
        source, value.name = copy, f"{value.name}/unused"
    value.replace_all_uses_with(source, replace_graph_outputs=True)
    discard_unused([value])


def prepare_for_training(model: ir.Model) -> None:
    """Gives other exporters' nodes, in place, the forms in which onnxruntime trains them right."""
    for node in filter(_uses_batch_statistics, all_nodes(model)):
        if node.graph is not model.graph:
            raise ModelError(
                f"{node_label(node)} would update running statistics inside a branch, loop or "
                "function. Move it out, or build or export it in evaluation mode."
            )
    rewrite(model, _with_mask_read, _on_copies)


@equivalent("Dropout", when=lambda n: is_random(n) and not any(v.uses() for v in n.outputs[1:]))
def _with_mask_read(
    x: Value, ratio: Value | None, training: Value, *, seed: int | None
) -> tuple[Value, Value]:
    y = dropout_node(x, ratio, training, seed)
    mask = producer(y).inputs[0]
    assert mask is not None
    return y, Value(mask)


@equivalent("BatchNormalization", when=_uses_batch_statistics)
def _on_copies(
    x: Value, *vectors: Value, epsilon: float, momentum: float, training_mode: int
) -> Sequence[Value]:
    return batch_norm_node(x, *vectors, epsilon=epsilon, momentum=momentum)


def statistics_updates(ys: Sequence[Value], weights: Sequence[Value]) -> list[tuple[Value, Value]]:
    """Each running statistic behind `ys`, and its value after this batch, as in PyTorch."""
    moved: dict[Term, Value] = {}
    trained = {weight.term for weight in weights}
    for call in ancestors(y.term for y in ys)[1]:
        if not (traits(call).running_statistics and call.attributes.get("training_mode")):
            continue
        rate = 1 - call.attributes.get("momentum", _DEFAULT_MOMENTUM)
        (x,), _ = widened(_input(call, 0))
        axes = [0, *range(2, x.ndim)]
        for position, found in zip(
            traits(call).running_statistics, (x.mean(axes), x.var(axes)), strict=True
        ):
            read = _input(call, position)
            stored = _source(read.term)
            if stored.origin is Origin.INPUT and stored.stored is None:
                continue
            if stored.stored is None or stored in trained:
                raise ModelError(
                    f"{call.label} has no running statistics of its own to update. Store each as "
                    "ix.parameter(array, requires_grad=False), or use ix.nn's layers."
                )
            # A stored element may be read in several places, and then takes their mean.
            total, count = (
                gradients(read, Value(stored), v) for v in (found.to(read.dtype), ones_like(read))
            )
            old = moved.get(stored, Value(stored))
            moved[stored] = old + (total / count - old) * rate
    return [(Value(stored), new) for stored, new in moved.items()]


def _input(call: Call, position: int) -> Value:
    term = call.inputs[position]
    assert term is not None
    return Value(term)


def _source(term: Term) -> Term:
    while term.call and (positions := traits(term.call).moves or traits(term.call).chooses):
        term = _input(term.call, next(iter(positions))).term
    return term
