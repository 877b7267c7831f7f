"""Normalising layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from interchange import ops
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.nn.init import filled
from interchange.nn.module import Module

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
]


class _Affine(Module):
    def _start(self, shape: Sequence[int], affine: bool, bias: bool) -> None:
        self.weight = filled(1, *shape) if affine else None
        self.bias = filled(0, *shape) if affine and bias else None


class LayerNorm(_Affine):
    """`layer_norm` with a learnt scale and shift."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = tuple(np.atleast_1d(normalized_shape).tolist())
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._start(self.normalized_shape, elementwise_affine, bias)
        self.to(device, dtype)

    def forward(self, input: Operand) -> Value:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """`rms_norm` with a learnt scale."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = tuple(np.atleast_1d(normalized_shape).tolist())
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._start(self.normalized_shape, elementwise_affine, bias=False)
        self.to(device, dtype)

    def forward(self, x: Operand) -> Value:
        return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """`group_norm` with a learnt scale and shift for each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise BuildError(f"{num_channels} channels do not divide into {num_groups} groups.")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._start([num_channels], affine, bias)
        self.to(device, dtype)

    def forward(self, input: Operand) -> Value:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(_Affine):
    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._start([num_features], affine, bias)
        starts: dict[str, Any] = {
            "running_mean": filled(0, num_features),
            "running_var": filled(1, num_features),
            "num_batches_tracked": np.int64(0),
        }
        for name, start in starts.items():
            self.register_buffer(name, start if track_running_stats else None)
        self.to(device, dtype)

    def _checked(self, input: Operand) -> Value:
        if (x := as_value(input)).ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise BuildError(f"{type(self).__name__} needs {ranks} dimensions, not {x.type}.")
        return x

    def _arguments(self) -> tuple[Any, ...]:
        if self.momentum is None and self.training and self.track_running_stats:
            raise BuildError("ONNX has no cumulative average. Give a momentum, or call eval().")
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return *tensors, self.training or self.running_mean is None, self.momentum or 0, self.eps

    def forward(self, input: Operand) -> Value:
        return ops.batch_norm(self._checked(input), *self._arguments())


class _InstanceNorm(_BatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = affine, track_running_stats, device, dtype
        super().__init__(num_features, eps, momentum or 0, *settings, bias=bias)

    def forward(self, input: Operand) -> Value:
        if (x := self._checked(input)).ndim == self._ranks[0]:
            return ops.instance_norm(x[None], *self._arguments()).squeeze(0)
        return ops.instance_norm(x, *self._arguments())


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of [batch, channels] or [batch, channels, length]."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of [batch, channels, h, w]."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of [batch, channels, d, h, w]."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` of [batch, channels, length]. The batch is optional."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`instance_norm` of [batch, channels, h, w]. The batch is optional."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`instance_norm` of [batch, channels, d, h, w]. The batch is optional."""

    _ranks = (4, 5)
