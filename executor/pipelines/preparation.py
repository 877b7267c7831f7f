"""What is said of a folder's model, and done to it, before it is opened."""

from typing import Any

import onnx_ir as ir

from executor.decoding.stage import KEPT_LOGITS, SWITCH
from executor.pipelines.folder import GENAI, Folder
from interchange.builder import op
from interchange.builder.value import Value
from interchange.files.copying import copy_model
from interchange.graph.constants import is_stored
from interchange.graph.editing import discard_unused
from interchange.graph.moves import unmoved
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.signatures import Overrides, Polarity, Role
from interchange.signatures.axes import BATCH, TIME, named_axes
from interchange.transforms.branches import take_branch
from interchange.transforms.rewriting import Rewriter

_MARKERS: Overrides = {
    "attention_mask": {"polarity": Polarity.KEEP},
    "encoder_attention_mask": {"polarity": Polarity.KEEP},
    "position_ids": {"role": Role.POSITIONS},
    "cache_position": {"role": Role.POSITIONS},
}


def declared_signature(folder: Folder, model: ir.Model) -> Overrides:
    """What the conventions of exported folders say, which then need not be read from the graph."""
    ports = {value.name or "": value for value in (*model.graph.inputs, *model.graph.outputs)}
    said: dict[str, dict[str, Any]] = {name: {} for name in ports}
    for name, value in ports.items():
        if len(shape := declared_shape(value) or ()) > 1 and named_axes(shape, BATCH) == [0]:
            said[name] = {BATCH: 0, TIME: 1} if len(shape) == 2 or name == "logits" else {BATCH: 0}
    inputs, outputs = (folder.config(GENAI, "model", "decoder", k) for k in ("inputs", "outputs"))
    for key, facts in _MARKERS.items():
        name = str(inputs.get(key, key))
        if name in ports and (dtype := ports[name].dtype) and not dtype.is_floating_point():
            said[name] |= facts
    for key, pattern in inputs.items():
        returned = outputs.get(key.replace("past", "present"))
        for layer in map(str, range(len(ports)) if key.startswith("past") else ()):
            name, output = (str(text).replace("%d", layer) for text in (pattern, returned))
            if name in ports and output in ports:
                said[name]["source"] = output
    return said


def unmerged(model: ir.Model) -> dict[str, ir.Model]:
    """A merged decoder as the two that it was made of, which share their weights."""
    first = copy_model(model)
    if not take_branch(first, SWITCH, False):
        return {"model": model}
    take_branch(model, SWITCH, True)
    # In the place of the encoder's keys, which the first step has given.
    dummies = [value for value in model.graph.outputs if is_stored(unmoved(value))]
    for value in dummies:
        model.graph.outputs.remove(value)
    discard_unused(dummies)
    return {"model": first, "later": model}


def keep_last_logits(model: ir.Model) -> None:
    """Adds an input that says for how many of the last positions the logits are computed.

    For a prompt, those of the others would take a fifth of a small model's time, and gigabytes.
    """
    graph = model.graph
    logits = next((value for value in graph.outputs if value.name == "logits"), None)
    shape = declared_shape(logits) if logits else None
    if not logits or not shape or len(shape) != 3 or named_axes(shape, BATCH) != [0]:
        return
    if any(value.name in KEPT_LOGITS for value in graph.inputs):
        return
    path = [logits]
    while (node := path[-1].producer()) and len(path[-1].uses()) == (len(path) > 1):
        computed = [v for v in node.inputs if v is not None and not is_stored(unmoved(v))]
        facts = traits(node)
        if len(computed) != 1 or facts.dynamic_scale:
            return
        if facts.contracts and not facts.convolves and computed[0] is node.inputs[0]:
            count = ir.val(KEPT_LOGITS[0], ir.DataType.INT64, [1])
            for last in Rewriter(model).insert(node, _last_steps, computed[0], count):
                graph.inputs.append(count)
                node.replace_input_with(0, last)
                for value in path:
                    value.shape = ir.Shape([shape[0], None, shape[2]])
            return
        if not (facts.elementwise or facts.converts):
            return
        path.append(computed[0])


def _last_steps(states: Value, count: Value) -> Value:
    return op.slice(states, op.neg(count), [2**62], [1])
