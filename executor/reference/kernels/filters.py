"""The weights of a convolution, in the layouts that its methods multiply by."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import TypeAlias

import numpy as np

from executor.reference.kernels.arguments import aligned_copy
from executor.reference.kernels.panels import Panels
from executor.reference.kernels.short_rows import add_to_rows, broadcast_into
from interchange.tensors import Array

# From the input and the filters to a new array, whose axes may lie in any order in memory.
Correlation: TypeAlias = Callable[[Array, "Filters"], Array]


class Filters:
    """Weights [filters, channels, *kernel], each filter times its `scale`, their bias, and the
    lowest and highest result if an activation follows.

    A layout is made on first use. Those that cost more than one run gains are for `lasting` ones.
    """

    def __init__(
        self,
        weights: Array,
        bias: Array | None,
        group: int,
        *,
        scale: Array | None = None,
        bounds: Sequence[Array] = (),
        lasting: bool = False,
    ) -> None:
        self.shape, self.bias, self.group, self.lasting = weights.shape, bias, group, lasting
        self.dtype = weights.dtype
        self.depth = prod(weights.shape[1:])
        """How many values a filter reads."""
        self._weights, self._scale, self._bounds = weights, scale, bounds
        self._kernel_columns: dict[int, Array] = {}

    def _scaled(self) -> Array:
        return self._weights if self._scale is None else (self._weights.T * self._scale).T

    def _grouped(self) -> Array:
        return self._scaled().reshape(self.group, self.shape[0] // self.group, self.depth)

    @cached_property
    def matrices(self) -> Array:
        """[group, filters, depth]"""
        return self._grouped()

    @cached_property
    def with_bias(self) -> Array:
        """The matrices with the bias as a last column, for patches that end in a 1."""
        assert self.bias is not None
        return np.concatenate([self._grouped(), self.bias.reshape(self.group, -1, 1)], 2)

    @cached_property
    def by_depth(self) -> Array:
        """[depth, filters], of a convolution without groups."""
        matrix = self._grouped()[0].T
        return aligned_copy(matrix) if self.lasting else matrix

    @cached_property
    def panels(self) -> list[Panels]:
        """For each group, and for patches whose channels are last."""
        matrices = np.moveaxis(self._scaled(), 1, -1).reshape(self.group, -1, self.depth)
        return [Panels(matrix.T) for matrix in matrices]

    @cached_property
    def channels_last(self) -> Array:
        """[*kernel, channels], of a depthwise convolution."""
        return np.ascontiguousarray(np.moveaxis(self._scaled()[:, 0], 0, -1))

    def kernel_columns(self, biased: int) -> Array:
        """[channels, columns, rows + 1], of a depthwise convolution in two dimensions. One of the
        columns ends in the bias, and the others in 0."""
        if biased not in self._kernel_columns:
            channels, _, rows, columns = self.shape
            weights = np.zeros((channels, columns, rows + 1), self.dtype)
            weights[..., :-1] = self._scaled()[:, 0].mT
            weights[:, biased, -1] = 0 if self.bias is None else self.bias
            self._kernel_columns[biased] = weights
        return self._kernel_columns[biased]

    def finish(self, y: Array) -> Array:
        """Applies the bias and the bounds in place, to products [batch, filters, ...]."""
        if self.bias is not None:
            broadcast_into(y, np.add, y, self.bias.reshape(-1, *(1,) * (y.ndim - 2)))
        return self.clip(y)

    def finish_rows(self, y: Array) -> Array:
        """The same for contiguous products [places, filters]."""
        if self.bias is not None:
            add_to_rows(y, self.bias)
        return self.clip(y) if self._bounds else y

    def clip(self, y: Array, out: Array | None = None) -> Array:
        """Bounds the values, in place unless `out` is given."""
        if self._bounds:
            low, high = self._bounds
            return y.clip(low, high, y if out is None else out)
        if out is None:
            return y
        out[...] = y
        return out
