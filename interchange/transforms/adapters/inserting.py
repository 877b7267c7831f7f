"""`lora`: puts adapters beside a model's linear layers."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import onnx_ir as ir

from interchange.arguments import check_integers, typechecked
from interchange.builder import op
from interchange.builder.adapted import Adapters, factor_names
from interchange.builder.leaves import PARAMETER_MARK
from interchange.builder.targets import OLDEST_OPSET
from interchange.builder.value import Value
from interchange.errors import InputError, ModelError, listing
from interchange.files import ModelLike, as_model
from interchange.files.reading import model_in
from interchange.files.storage import PathLike
from interchange.graph.editing import discard_unused, hide_unfeedable_inputs
from interchange.graph.inlining import inline_functions
from interchange.ops.promotion import to
from interchange.tensors import Array, onnx_type, to_tensor
from interchange.transforms.adapters.peft import read_adapter
from interchange.transforms.adapters.projections import Part, Projection, find_projections
from interchange.transforms.opsets import set_opset
from interchange.transforms.rewriting import Rewriter

_Factors = dict[str, tuple[Array, Array]]
_PADS_AS_INPUT = 11


@typechecked
def lora(
    model: ModelLike,
    rank: int = 8,
    *,
    alpha: float | None = None,
    targets: str | Sequence[str] | None = None,
    seed: int = 0,
    adapter: PathLike | None = None,
    swappable: bool = False,
) -> ir.Model:
    """The model with LoRA adapters, which are then its only default weights for `grad` and `train`.

    A layer gives `W x + alpha / rank * B A x`. B starts at zero, so the results are as before.

    Args:
        model: A float, fused or quantised model, or an exported folder with one.
        rank: The inner size of `B A`.
        alpha: By default the rank.
        targets: Globs for the paths of layers, or for how they end, such as `query` or
            `*.layer.5.*`. By default, every linear layer but a language model's head.
        seed: Fixes the first values of A.
        adapter: A folder or a .safetensors file from PEFT. It sets the rank, alpha and targets.
        swappable: Also lists the adapters as inputs, which onnxruntime's `.onnx_adapter` needs.
    """
    check_integers(1, rank=rank)
    check_integers(0, seed=seed)
    if adapter is not None and (alpha is not None or targets is not None):
        raise InputError("An adapter has its own alpha and targets. Leave those out.")
    if alpha is not None and not 0 < alpha < math.inf:
        raise InputError(f"alpha must be finite and above 0, not {alpha!r}.")
    result = as_model(model_in(model))
    if Adapters.of(result):
        raise ModelError("The model has adapters already. Train those, or merge_lora it first.")
    hide_unfeedable_inputs(result)
    inline_functions(result)
    if result.opset_imports.get("", 0) < _PADS_AS_INPUT:
        set_opset(result, OLDEST_OPSET)
    projections = find_projections(result)
    shapes = {p.path: (each.inputs, p.end - p.start) for each in projections for p in each.parts}
    if not shapes:
        raise ModelError("The model has no linear layer with stored weights to put adapters on.")
    if adapter is None:
        # By default nothing is adapted whose results would change by that alone.
        spared = {p.path for each in projections if each.is_integer_attention for p in each.parts}
        offered = {path: None for path in shapes if targets is not None or path not in spared}
        factors = _initial(
            {path: shapes[path] for path in _chosen(offered or shapes, targets)}, rank, seed
        )
    else:
        rank, alpha, factors = read_adapter(adapter, shapes)
    adapters = Adapters(rank, float(alpha or rank), list(factors))
    for each in projections:
        if each.is_integer_attention and any(part.path in factors for part in each.parts):
            _in_floats(result, each.node)
    _Inserter(result, adapters, factors).insert(projections)
    if swappable:
        result.graph.inputs.extend(result.graph.initializers[name] for name in adapters.weights)
    adapters.store(result)
    return result


def _chosen(paths: Mapping[str, object], targets: str | Sequence[str] | None) -> list[str]:
    if targets is None:  # As PEFT's `all-linear`.
        return [path for path in paths if not path.endswith("lm_head")] or list(paths)
    chosen = set()
    for target in [targets] if isinstance(targets, str) else targets or [""]:
        patterns = (target, f"*.{target}")
        names = ((path, name) for path in paths for name in (path, f"{path}.weight"))
        if not (own := {path for path, n in names if any(fnmatchcase(n, p) for p in patterns)}):
            raise InputError(f"No linear layer matches {target!r}. There are {listing(paths, 8)}.")
        chosen |= own
    return [path for path in paths if path in chosen]


def _in_floats(model: ir.Model, attention: ir.Node) -> None:
    """Turns a QAttention into an Attention on the unrounded input. The file keeps its codes."""
    levels, codes, bias, _, scale, mask, _, zero, past = (*attention.inputs, *[None] * 4)[:9]
    rounding = levels.producer() if levels else None
    assert rounding is not None

    def weight(codes: Value, scale: Value, *zeros: Value) -> Value:
        wide = [op.cast(x, to=scale.dtype) for x in (codes, *zeros)]
        return op.mul(op.sub(*wide) if zeros else wide[0], scale)

    (matrix,) = Rewriter(model).insert(attention, weight, *filter(None, (codes, scale, zero)))
    inputs = rounding.inputs[0], matrix, bias, mask, past
    attention.op_type = "Attention"
    attention.resize_inputs(0)
    attention.resize_inputs(len(inputs))
    for at, value in enumerate(inputs):
        attention.replace_input_with(at, value)
    discard_unused(rounding.outputs)


def _initial(shapes: Mapping[str, tuple[int, int]], rank: int, seed: int) -> _Factors:
    """A is drawn as the weight of a linear layer is in PyTorch."""
    rng = np.random.default_rng(seed)
    return {
        path: (rng.uniform(-1, 1, (rank, inputs)) / math.sqrt(inputs), np.zeros((outputs, rank)))
        for path, (inputs, outputs) in shapes.items()
    }


class _Inserter:
    def __init__(self, model: ir.Model, adapters: Adapters, factors: _Factors) -> None:
        self._model, self._adapters, self._factors = model, adapters, factors
        self._rewriter = Rewriter(model)

    def insert(self, projections: Sequence[Projection]) -> None:
        terms, sums = self._rewriter.terms, dict[ir.Value, ir.Value]()
        for projection in projections:
            if not (parts := [part for part in projection.parts if part.path in self._factors]):
                continue
            operands = projection.ends or (projection.weight,)
            dtype = terms[operands[-1]].type.dtype
            for value in operands:
                value.type = value.type or ir.TensorType(onnx_type(dtype))
            stored = [value for part in parts for value in self._stored(projection, part, dtype)]
            scale = self._adapters.alpha / self._adapters.rank
            if projection.ends:
                x, y = projection.ends
                function = partial(_beside, projection, parts, scale * projection.scale)
                total = sums[y] = self._after(y, function, sums.get(x, x), *stored)
            else:
                function = partial(_onto_weight, projection, parts, scale)
                (total,) = self._rewriter.insert(projection.node, function, *operands, *stored)
                projection.node.replace_input_with(1, total)
            self._adapters.sums[total.name or ""] = [part.path for part in parts]

    def _stored(self, projection: Projection, part: Part, dtype: np.dtype) -> list[ir.Value]:
        """A layer that is called twice, or stands in two branches, has one adapter."""
        graph, names = self._model.graph, factor_names(part.path)
        a, b = self._factors[part.path]
        if (a.shape[1], len(b)) != (projection.inputs, part.end - part.start):
            raise ModelError(f"Two layers of different sizes are called {part.path!r}. Rename one.")
        for name, array in zip(names, (a, b), strict=True):
            if name not in graph.initializers:  # Half types would lose an optimiser's small steps.
                tensor = to_tensor(array.astype(dtype if dtype.itemsize > 2 else np.float32), name)
                tensor.doc_string = PARAMETER_MARK
                graph.register_initializer(
                    ir.val(name, tensor.dtype, array.shape, const_value=tensor)
                )
        return [graph.initializers[name] for name in names]

    def _after(self, y: ir.Value, function: partial[Value], *operands: ir.Value) -> ir.Value:
        """The result takes over the name and the readers of `y`."""
        producer, uses = y.producer(), list(y.uses())
        assert producer is not None
        assert producer.graph is not None
        producer.append(anchor := ir.node("Identity", [y], name=f"{producer.name}/lora"))
        (total,) = self._rewriter.insert(anchor, function, y, *operands)
        producer.graph.remove(anchor, safe=True)
        for node, index in uses:
            node.replace_input_with(index, total)
        for at in [at for at, output in enumerate(producer.graph.outputs) if output is y]:
            producer.graph.outputs[at] = total
        y.name, total.name, total.type, total.shape = total.name, y.name, y.type, y.shape
        return total


def _joined(
    projection: Projection, parts: Sequence[Part], scale: float, like: Value, *factors: Value
) -> list[Value]:
    """The adapters of all the parts as one pair of matrices, [inputs, r] and [r, outputs]."""
    downs, ups = list(factors[::2]), list(factors[1::2])
    for at, part in enumerate(parts):
        if part.end - part.start < projection.outputs:
            ups[at] = op.pad(ups[at], [part.start, 0, projection.outputs - part.end, 0])
    a = op.concat(*downs, axis=0) if downs[1:] else downs[0]
    b = op.concat(*ups, axis=1) if ups[1:] else ups[0]
    pair = (op.transpose(x, perm=[1, 0]) for x in (a, b if scale == 1 else op.mul(b, scale)))
    return [to(x, like.dtype) for x in pair]


def _beside(
    projection: Projection, parts: Sequence[Part], scale: float, y: Value, x: Value, *factors: Value
) -> Value:
    a, b = _joined(projection, parts, scale, y, *factors)
    return op.add(y, op.matmul(op.matmul(to(x, y.dtype), a), b))


def _onto_weight(
    projection: Projection, parts: Sequence[Part], scale: float, weight: Value, *factors: Value
) -> Value:
    change = op.matmul(*_joined(projection, parts, scale, weight, *factors))
    return op.add(weight, op.transpose(change, perm=[1, 0]) if projection.is_transposed else change)
