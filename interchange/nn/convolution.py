"""Convolutional layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from interchange import ops
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.nn.init import for_inputs
from interchange.nn.module import Module
from interchange.ops.arguments import SizeLike, Steps, choice, per_axis, positive, sizes_from

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _Filters(Module):
    _count: ClassVar[int]
    _function: ClassVar[Callable[..., Value]]

    def __init_subclass__(cls, of: Callable[..., Value] | None = None) -> None:
        if of is not None:
            cls._function, cls._count = staticmethod(of), int(of.__name__[-2])
            cls.__doc__ = f"`{of.__name__}` with learnt filters."

    def _steps(self, name: str, given: Any, least: int = 1) -> tuple[int, ...]:
        return tuple(per_axis(name, given, self._count, least))

    def _draw(
        self,
        whole: int,
        grouped: int,
        size: Steps,
        stride: Steps,
        dilation: Steps,
        groups: int,
        bias: bool,
    ) -> None:
        if whole % positive(groups, "groups") or grouped % groups:
            raise BuildError(f"{groups} groups do not divide {whole} and {grouped} channels.")
        self.kernel_size, self.groups = self._steps("kernel_size", size), groups
        inputs = grouped // groups * math.prod(self.kernel_size)
        self.weight = for_inputs(inputs, whole, grouped // groups, *self.kernel_size)
        self.bias = for_inputs(inputs, self.out_channels) if bias else None
        self.stride = self._steps("stride", stride)
        self.dilation = self._steps("dilation", dilation)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Steps,
        stride: Steps = 1,
        padding: Steps | str = 0,
        dilation: Steps = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self._draw(out_channels, in_channels, kernel_size, stride, dilation, groups, bias)
        if padding == "same" and max(self.stride) > 1:
            raise BuildError(f"padding='same' needs a stride of 1, not {stride}.")
        self.padding: Any = (
            padding if padding in ("same", "valid") else self._steps("padding", padding, 0)
        )
        modes = ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = choice(padding_mode, "padding_mode", modes)
        self.to(device, dtype)

    def forward(self, input: Operand) -> Value:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            spans = [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation, strict=True)]
            totals = spans if padding == "same" else [2 * each for each in padding]
            ends = [end for total in totals[::-1] for end in (total // 2, total - total // 2)]
            input, padding = ops.pad(input, ends, self.padding_mode), 0
        settings = self.stride, padding, self.dilation, self.groups
        return type(self)._function(input, self.weight, self.bias, *settings)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Steps,
        stride: Steps = 1,
        padding: Steps = 0,
        output_padding: Steps = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Steps = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self._draw(in_channels, out_channels, kernel_size, stride, dilation, groups, bias)
        self.padding = self._steps("padding", padding, 0)
        self.output_padding = self._steps("output_padding", output_padding, 0)
        self.padding_mode = choice(padding_mode, "padding_mode", ["zeros"])
        self.to(device, dtype)

    def forward(self, input: Operand, output_size: Sequence[SizeLike] | None = None) -> Value:
        """`output_size` picks among the sizes that a strided convolution maps to the input's."""
        extra = self.output_padding if output_size is None else [s - 1 for s in self.stride]
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        y = type(self)._function(input, self.weight, self.bias, *settings)
        if output_size is None:
            return y
        sizes = sizes_from(output_size[-self._count :])
        cuts = (most - size for most, size in zip(y.size()[-self._count :], sizes, strict=True))
        for cut, spare in zip(cuts, extra, strict=True):
            if isinstance(cut, int) and not 0 <= cut <= spare:
                raise BuildError(f"{list(output_size)} is not within a stride below {y.type}.")
        # A dynamic size that is too large fails in the reshape.
        return y[..., *map(slice, sizes)].reshape(*y.size()[: -self._count], *sizes)


# fmt: off
class Conv1d(_Conv, of=ops.conv1d): ...
class Conv2d(_Conv, of=ops.conv2d): ...
class Conv3d(_Conv, of=ops.conv3d): ...
class ConvTranspose1d(_ConvTranspose, of=ops.conv_transpose1d): ...
class ConvTranspose2d(_ConvTranspose, of=ops.conv_transpose2d): ...
class ConvTranspose3d(_ConvTranspose, of=ops.conv_transpose3d): ...
# fmt: on
