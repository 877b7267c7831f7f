"""Puts integer codes in place of weights, and integer arithmetic in place of products."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.value import Value
from interchange.graph.constants import constant
from interchange.graph.editing import Store, discard_unused, replace_node
from interchange.graph.queries import dependencies, operator_name
from interchange.ops.promotion import FLOAT32, to
from interchange.tensors import Array, to_array
from interchange.transforms.precision import microsoft
from interchange.transforms.precision.layers import Kind, Layer, find_layers
from interchange.transforms.precision.rounding import Codes
from interchange.transforms.rewriting import Rewriter

_UNSIGNED_ZERO = np.uint8(128)
_CLAMPS = ("Relu", "Clip")  # Runtimes fold these into the rounding of a Conv's result.


class Range(NamedTuple):
    """What a tensor's 256 static levels cover."""

    low: float
    high: float

    @property
    def step(self) -> float:
        return (max(self.high, 0) - min(self.low, 0)) / 255 or 1.0

    def rounded(self, x: Value) -> Value:
        scale, zero = np.float32(self.step), np.uint8(round(-min(self.low, 0) / self.step))
        codes = op.quantize_linear(to(x, FLOAT32), scale, zero)
        return to(op.dequantize_linear(codes, scale, zero), x.dtype)


@dataclass
class Form:
    """How one layer is stored and computed. Products read `(x - shift) / smoothing` for `x`."""

    codes: Codes | None
    """None stores the weight as float16."""
    smoothing: Array | None = None
    shift: Array | None = None
    dynamic: bool = False
    """Whether inputs are rounded to their range in each run, and multiplied as integers."""
    input_range: Range | None = None
    """For the static rounding of the inputs of products."""
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """For that of whole tensors, by name: those around a convolution."""


def result_of(convolution: ir.Node) -> ir.Value:
    """The tensor at which a Conv's integer kernel ends."""
    value = convolution.outputs[0]
    reader = _only_reader(value)
    return reader.outputs[0] if reader and operator_name(reader) in _CLAMPS else value


def _only_reader(value: ir.Value) -> ir.Node | None:
    is_single = len(value.uses()) == 1 and not value.is_graph_output()
    return next(iter(value.uses())).node if is_single else None


def write_integers(
    model: ir.Model, forms: Mapping[str, Form], *, explicit: bool, own_operators: bool = False
) -> None:
    """Works in place on a prepared model. `forms` are by the name of the weight.

    With `explicit`, codes reach their readers through DequantizeLinear, which runtimes take as a
    request for their integer kernels. Otherwise they go through Cast and Mul, which runtimes fold
    as they load the model. `own_operators` allows those of onnxruntime.
    """
    layers, editor = find_layers(model), _Editor(model)
    for layer in layers.values():  # New nodes take the types of what they read from declarations.
        for node in (*layer.nodes(Kind.PRODUCT), *layer.nodes(Kind.CONVOLUTION)):
            for value in (*filter(None, node.inputs), result_of(node)):
                value.dtype = layer.tensor.dtype
    ranges = {name: each for form in forms.values() for name, each in form.ranges.items()}
    for graph in list(model.graphs()):
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            if value.name in ranges and value.uses():
                editor.redirect(value, ranges[value.name].rounded, value)
    if own_operators:
        codes = {
            n: form.codes for n, form in forms.items() if form.codes and form.smoothing is None
        }
        microsoft.write_recurrent(model, {layers[name].weight: codes[name] for name in codes})
        layers = find_layers(model)
    for name, form in forms.items():
        if name in layers:
            layer = layers[name]
            if form.codes is None:
                half = editor.store(layer, "float16", to_array(layer.tensor).astype(np.float16))
                editor.redirect(layer.weight, partial(to, dtype=layer.tensor.dtype.numpy()), half)
            else:
                _LayerWriter(editor, layer, form, form.codes, explicit, own_operators).write()
    for graph in model.graphs():
        discard_unused([layer.weight for layer in layers.values() if layer.weight.graph is graph])
        discard_unused([value for value in editor.stored if value.graph is graph])


class _Editor:
    def __init__(self, model: ir.Model) -> None:
        self.model, self._rewriter, self._store = model, Rewriter(model), Store(model)
        self.stored: list[ir.Value] = []
        self.inputs: dict[object, list[ir.Value]] = {}
        """What was made of a tensor, for the other products that read it in the same way."""

    def store(self, layer: Layer, suffix: str, array: Array) -> ir.Value:
        self.stored.append(
            self._store.add(layer.weight.graph, f"{layer.weight.name}_{suffix}", array)
        )
        return self.stored[-1]

    def insert(self, anchor: ir.Node, function: Callable[..., Any], *values: Any) -> list[ir.Value]:
        results = self._rewriter.insert(anchor, function, *values)
        assert results, "the model was prepared for an opset that holds these operators"
        return results

    def redirect(self, value: ir.Value, function: Callable[..., Value], *values: ir.Value) -> None:
        """Makes the nodes that read a value read a function of some values instead."""
        if (uses := list(value.uses())) and value.graph is not None:
            anchor = next(node for node in value.graph if value in dependencies(node))
            (new,) = self.insert(anchor, function, *values)
            for node, index in uses:
                node.replace_input_with(index, new)


class _LayerWriter:
    """The codes are stored once: as [features, channels] for products, else like the weight."""

    def __init__(
        self, editor: _Editor, layer: Layer, form: Form, codes: Codes, explicit: bool, own: bool
    ) -> None:
        self._editor, self._layer, self._form, self._codes = editor, layer, form, codes
        self._dtype, self._grid = layer.tensor.dtype.numpy(), codes.grid
        self._explicit, self._own = explicit, own
        self._flipped = bool(layer.nodes(Kind.PRODUCT)) or layer.by_columns
        self._is_unsigned = form.dynamic and not codes.grid.paired
        array = codes.codes.view(np.uint8) + _UNSIGNED_ZERO if self._is_unsigned else codes.codes
        array = array.T if self._flipped else array.reshape(layer.tensor.shape.numpy())
        parts = {"codes": array, "scale": self._laid_out(codes.scale)}
        if codes.zero is not None:
            parts["zero"] = self._laid_out(codes.zero).astype(ml_dtypes.uint4)
            parts["codes"] = array.astype(ml_dtypes.uint4)
        self._parts = [editor.store(layer, name, part) for name, part in parts.items()]

    def _laid_out(self, array: Array) -> Array:
        return array.ravel() if not self._grid.block else array.T if self._flipped else array

    def write(self) -> None:
        layer, editor = self._layer, self._editor
        is_alone = len(layer.readers) == len(layer.nodes(Kind.PRODUCT))
        for node in layer.nodes(Kind.PRODUCT):
            self._write_product(node, self._own and is_alone and microsoft.packs(self._grid))
        for node in layer.nodes(Kind.LOOKUP):
            replace_node(node, editor.insert(node, self._lookup, node.inputs[1], *self._parts))
        editor.redirect(layer.weight, self._weight, *self._parts)

    def _weight(self, *parts: Value) -> Value:
        """The whole weight, as the model had it."""
        shape = self._layer.tensor.shape.numpy()
        is_plain = not (self._is_unsigned or self._grid.block)
        if self._explicit and is_plain and self._layer.nodes(Kind.CONVOLUTION):
            return self._dequantized(*parts)
        matrix = self._restored(self._decoded(*self._by_rows(*parts)))
        matrix = op.reshape(matrix, self._layer.shape)
        return (
            op.transpose(matrix, perm=[1, 0])
            if self._layer.by_columns
            else op.reshape(matrix, shape)
        )

    def _by_rows(self, *parts: Value) -> list[Value]:
        """Each part as [channels, blocks, features]. Few operators take four bits."""
        channels, features = self._layer.shape
        blocks = features // (self._grid.block or features)
        found = []
        for at, part in enumerate(parts):
            part = op.cast(part, to=np.uint8) if part.dtype == ml_dtypes.uint4 else part
            is_matrix = at == 0 or self._grid.block
            part = op.transpose(part, perm=[1, 0]) if self._flipped and is_matrix else part
            found.append(op.reshape(part, [channels, blocks, features // blocks if at == 0 else 1]))
        return found

    def _decoded(self, codes: Value, scale: Value, zero: Value | None = None) -> Value:
        levels = to(codes, FLOAT32)
        if zero is not None or self._is_unsigned:
            levels = op.sub(levels, int(_UNSIGNED_ZERO) if zero is None else to(zero, FLOAT32))
        return op.mul(levels, to(scale, FLOAT32))

    def _restored(self, blocks: Value) -> Value:
        if (smoothing := self._form.smoothing) is not None:
            blocks = op.div(blocks, smoothing.reshape(self._codes.scale.shape[1], -1))
        return to(blocks, self._dtype)

    def _dequantized(self, codes: Value, scale: Value, zero: Value | None = None) -> Value:
        block = self._grid.block
        layout = {"axis": 0, "block_size": block} if block else {"axis": int(self._flipped)}
        return to(
            apply("DequantizeLinear", [codes, to(scale, FLOAT32), zero], layout)[0], self._dtype
        )

    def _lookup(self, indices: Value, *parts: Value) -> Value:
        """Only the rows that are asked for are widened."""
        indices = op.cast(indices, to=np.int64)
        rows = self._restored(
            self._decoded(*(op.gather(p, indices) for p in self._by_rows(*parts)))
        )
        return op.reshape(rows, op.concat(op.shape(indices), [self._layer.shape[1]], axis=0))

    def _write_product(self, node: ir.Node, packed: bool) -> None:
        editor, form = self._editor, self._form
        x, _, *rest = (value for value in node.inputs if value is not None)
        arrays = (
            None if array is None else array.tobytes() for array in (form.smoothing, form.shift)
        )
        key = (x, node.graph, form.dynamic, form.input_range, *arrays)
        if key not in editor.inputs:
            is_plain = not any(key[2:])
            first = next(n for n in node.graph or () if x in n.inputs)
            editor.inputs[key] = [x] if is_plain else editor.insert(first, self._input, x)
        inputs = editor.inputs[key]
        if packed:
            parts = [editor.store(self._layer, *part) for part in microsoft.packed(self._codes)]
            product: Callable[..., Value] = partial(microsoft.block_product, self._codes)
            (y,) = editor.insert(node, product, *inputs, *parts)
        else:
            product = self._integer_product if form.dynamic else self._float_product
            (y,) = editor.insert(node, product, *inputs, *self._parts)
        alpha, beta = (node.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
        offset = None
        if form.shift is not None:
            smoothed = form.shift / (1 if form.smoothing is None else form.smoothing)
            offset = (alpha * self._codes.decoded() @ smoothed).astype(self._dtype)
            offset = None if self._joins_bias(node, offset, beta) else offset
            rest = [value for value in node.inputs[2:] if value is not None]

        def finish(y: Value, *bias: Value) -> Value:
            y = y if alpha == 1 else op.mul(y, alpha)
            y = y if offset is None else op.add(y, offset)
            return op.add(y, bias[0] if beta == 1 else op.mul(bias[0], beta)) if bias else y

        needs_more = alpha != 1 or rest or offset is not None
        replace_node(node, editor.insert(node, finish, y, *rest) if needs_more else [y])

    def _joins_bias(self, node: ir.Node, offset: Array, beta: float) -> bool:
        """Adds to the constant that the node or its one reader adds, if there is one."""
        reader = _only_reader(node.outputs[0])
        places = [(node, 2)] if len(node.inputs) > 2 and beta == 1 else []
        places += [(reader, 0), (reader, 1)] if reader and operator_name(reader) == "Add" else []
        for owner, index in places:
            old = owner.inputs[index]
            if old and (bias := constant(old)) is not None and bias.shape == offset.shape:
                owner.replace_input_with(
                    index, self._editor.store(self._layer, "bias", bias + offset)
                )
                discard_unused([old])
                return True
        return False

    def _input(self, x: Value) -> Value | tuple[Value, ...]:
        form = self._form
        x = x if form.shift is None else op.sub(x, form.shift.astype(x.dtype))
        x = x if form.smoothing is None else op.mul(x, (1 / form.smoothing).astype(x.dtype))
        if form.dynamic:
            return op.dynamic_quantize_linear(to(x, FLOAT32))
        return form.input_range.rounded(x) if form.input_range else x

    def _integer_product(
        self, levels: Value, step: Value, zero: Value, codes: Value, scale: Value
    ) -> Value:
        sums = op.mat_mul_integer(
            levels, codes, zero, _UNSIGNED_ZERO if self._is_unsigned else None
        )
        return to(op.mul(to(sums, FLOAT32), op.mul(step, scale)), self._dtype)

    def _float_product(self, x: Value, *parts: Value) -> Value:
        if self._explicit:
            return op.mat_mul(x, self._dequantized(*parts))
        matrix = op.reshape(self._decoded(*self._by_rows(*parts)), self._layer.shape)
        return op.mat_mul(x, op.transpose(to(matrix, self._dtype), perm=[1, 0]))
