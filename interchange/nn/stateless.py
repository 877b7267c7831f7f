"""Layers that only remember the arguments of a function."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from interchange import ops
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.nn.module import Module

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AlphaDropout",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
    "FeatureAlphaDropout",
    "Flatten",
    "Fold",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "LeakyReLU",
    "LocalResponseNorm",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Mish",
    "NLLLoss",
    "PairwiseDistance",
    "PixelShuffle",
    "PixelUnshuffle",
    "RReLU",
    "ReLU",
    "ReLU6",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
    "Unflatten",
    "Unfold",
    "Upsample",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class Stateless(Module):
    """A subclass names its function `of`, and takes that one's arguments after the `inputs`.

    `order` lists the layer's own arguments where they differ, and keywords give other defaults.
    """

    func: ClassVar[Callable[..., Any]]
    __signature__: ClassVar[inspect.Signature]
    _inputs: ClassVar[int] = 1
    _has_modes: ClassVar[bool]

    def __init_subclass__(
        cls, of: Callable[..., Any] | None = None, order: Sequence[str] = (), **defaults: Any
    ) -> None:
        if of is None:
            return
        settings = dict(list(inspect.signature(of).parameters.items())[cls._inputs :])
        cls.func, cls._has_modes = staticmethod(of), settings.pop("training", None) is not None
        own = (settings[name] for name in order or settings)
        cls.__signature__ = inspect.Signature(
            [p.replace(default=defaults.get(p.name, p.default)) for p in own]
        )
        cls.__doc__ = cls.__doc__ or f"`{of.__name__}` as a layer."

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        try:
            settings = self.__signature__.bind(*arguments, **keywords)
        except TypeError as error:
            names = ", ".join(self.__signature__.parameters)
            raise BuildError(f"{type(self).__name__}({names}): {error}.") from None
        settings.apply_defaults()
        for name, setting in settings.arguments.items():
            if name.endswith("weight"):
                self.register_buffer(name, setting)
            else:
                setattr(self, name, setting)

    def _apply(self, *inputs: Any, **others: Any) -> Any:
        settings = {name: getattr(self, name) for name in self.__signature__.parameters}
        mode = {"training": self.training} if self._has_modes else {}
        return type(self).func(*inputs, **settings, **mode, **others)

    def forward(self, input: Operand) -> Any:
        return self._apply(input)


class _Loss(Stateless):
    _inputs = 2

    def forward(self, input: Operand, target: Operand) -> Any:  # type: ignore[override]
        return self._apply(input, target)


class _Distance(Stateless):
    _inputs = 2

    def forward(self, x1: Operand, x2: Operand) -> Any:  # type: ignore[override]
        return self._apply(x1, x2)


class _Unpool(Stateless):
    _inputs = 2

    def forward(self, input: Operand, indices: Operand, output_size: Any = None) -> Any:  # type: ignore[override]
        return self._apply(input, indices, output_size=output_size)


class _OverClasses(Stateless):
    def forward(self, input: Operand) -> Any:
        """Without `dim`, PyTorch goes by the rank."""
        dim = int(as_value(input).ndim not in (0, 1, 3)) if self.dim is None else self.dim
        return type(self).func(input, dim)


class _Pad(Module):
    _mode, _count = "constant", 0

    def __init_subclass__(cls, mode: str | None = None, count: int | None = None) -> None:
        cls._mode, cls._count = mode or cls._mode, count or cls._count
        cls.__doc__ = cls.__doc__ or f"`pad` with mode={cls._mode!r}, in {count} dimensions."

    def __init__(self, padding: int | Sequence[int], value: float | None = None) -> None:
        sizes = padding if isinstance(padding, Iterable) else [padding] * 2 * self._count
        self.padding, self.value = tuple(sizes), value

    def forward(self, input: Operand) -> Value:
        return ops.pad(input, self.padding, self._mode, self.value)


class Identity(Module):
    """Returns its input. It takes any arguments, to stand in for any layer."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Unflatten(Module):
    """`unflatten` as a layer."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Operand) -> Value:
        return ops.unflatten(input, self.dim, self.unflattened_size)


class CTCLoss(Stateless, of=ops.ctc_loss, order=["blank", "reduction", "zero_infinity"]):
    def forward(  # type: ignore[override]
        self, log_probs: Operand, targets: Operand, input_lengths: Operand, target_lengths: Operand
    ) -> Any:
        return self._apply(log_probs, targets, input_lengths, target_lengths)


_MAX_POOL = ["kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode"]
_UPSAMPLE = ["size", "scale_factor", "mode", "align_corners", "recompute_scale_factor"]


# fmt: off
class CELU(Stateless, of=ops.celu): ...
class ELU(Stateless, of=ops.elu): ...
class GELU(Stateless, of=ops.gelu): ...
class GLU(Stateless, of=ops.glu): ...
class Hardshrink(Stateless, of=ops.hardshrink): ...
class Hardsigmoid(Stateless, of=ops.hardsigmoid): ...
class Hardswish(Stateless, of=ops.hardswish): ...
class Hardtanh(Stateless, of=ops.hardtanh): ...
class LeakyReLU(Stateless, of=ops.leaky_relu): ...
class LogSigmoid(Stateless, of=ops.logsigmoid): ...
class Mish(Stateless, of=ops.mish): ...
class ReLU(Stateless, of=ops.relu): ...
class ReLU6(Stateless, of=ops.relu6): ...
class RReLU(Stateless, of=ops.rrelu): ...
class SELU(Stateless, of=ops.selu): ...
class Sigmoid(Stateless, of=ops.sigmoid): ...
class SiLU(Stateless, of=ops.silu): ...
class Softplus(Stateless, of=ops.softplus): ...
class Softshrink(Stateless, of=ops.softshrink): ...
class Softsign(Stateless, of=ops.softsign): ...
class Tanh(Stateless, of=ops.tanh): ...
class Tanhshrink(Stateless, of=ops.tanhshrink): ...
class Threshold(Stateless, of=ops.threshold): ...
class LogSoftmax(_OverClasses, of=ops.log_softmax, order=["dim"], dim=None): ...
class Softmax(_OverClasses, of=ops.softmax, order=["dim"], dim=None): ...
class Softmin(_OverClasses, of=ops.softmin, order=["dim"], dim=None): ...

class AlphaDropout(Stateless, of=ops.alpha_dropout): ...
class Dropout(Stateless, of=ops.dropout): ...
class Dropout1d(Stateless, of=ops.dropout1d): ...
class Dropout2d(Stateless, of=ops.dropout2d): ...
class Dropout3d(Stateless, of=ops.dropout3d): ...
class FeatureAlphaDropout(Stateless, of=ops.feature_alpha_dropout): ...

class AdaptiveAvgPool1d(Stateless, of=ops.adaptive_avg_pool1d): ...
class AdaptiveAvgPool2d(Stateless, of=ops.adaptive_avg_pool2d): ...
class AdaptiveAvgPool3d(Stateless, of=ops.adaptive_avg_pool3d): ...
class AdaptiveMaxPool1d(Stateless, of=ops.adaptive_max_pool1d): ...
class AdaptiveMaxPool2d(Stateless, of=ops.adaptive_max_pool2d): ...
class AdaptiveMaxPool3d(Stateless, of=ops.adaptive_max_pool3d): ...
class AvgPool1d(Stateless, of=ops.avg_pool1d): ...
class AvgPool2d(Stateless, of=ops.avg_pool2d): ...
class AvgPool3d(Stateless, of=ops.avg_pool3d): ...
class LPPool1d(Stateless, of=ops.lp_pool1d): ...
class LPPool2d(Stateless, of=ops.lp_pool2d): ...
class LPPool3d(Stateless, of=ops.lp_pool3d): ...
class MaxPool1d(Stateless, of=ops.max_pool1d, order=_MAX_POOL): ...
class MaxPool2d(Stateless, of=ops.max_pool2d, order=_MAX_POOL): ...
class MaxPool3d(Stateless, of=ops.max_pool3d, order=_MAX_POOL): ...
class MaxUnpool1d(_Unpool, of=ops.max_unpool1d, order=_MAX_POOL[:3]): ...
class MaxUnpool2d(_Unpool, of=ops.max_unpool2d, order=_MAX_POOL[:3]): ...
class MaxUnpool3d(_Unpool, of=ops.max_unpool3d, order=_MAX_POOL[:3]): ...

class Flatten(Stateless, of=ops.flatten, start_dim=1): ...
class Fold(Stateless, of=ops.fold): ...
class LocalResponseNorm(Stateless, of=ops.local_response_norm): ...
class PixelShuffle(Stateless, of=ops.pixel_shuffle): ...
class PixelUnshuffle(Stateless, of=ops.pixel_unshuffle): ...
class Unfold(Stateless, of=ops.unfold): ...
class Upsample(Stateless, of=ops.interpolate, order=_UPSAMPLE): ...
class CosineSimilarity(_Distance, of=ops.cosine_similarity): ...
class PairwiseDistance(_Distance, of=ops.pairwise_distance): ...

class BCELoss(_Loss, of=ops.binary_cross_entropy): ...
class BCEWithLogitsLoss(_Loss, of=ops.binary_cross_entropy_with_logits): ...
class CrossEntropyLoss(_Loss, of=ops.cross_entropy): ...
class HuberLoss(_Loss, of=ops.huber_loss, order=["reduction", "delta"]): ...
class KLDivLoss(_Loss, of=ops.kl_div): ...
class L1Loss(_Loss, of=ops.l1_loss, order=["reduction"]): ...
class MSELoss(_Loss, of=ops.mse_loss, order=["reduction"]): ...
class NLLLoss(_Loss, of=ops.nll_loss): ...
class SmoothL1Loss(_Loss, of=ops.smooth_l1_loss): ...

class CircularPad1d(_Pad, mode="circular", count=1): ...
class CircularPad2d(_Pad, mode="circular", count=2): ...
class CircularPad3d(_Pad, mode="circular", count=3): ...
class ConstantPad1d(_Pad, count=1): ...
class ConstantPad2d(_Pad, count=2): ...
class ConstantPad3d(_Pad, count=3): ...
class ReflectionPad1d(_Pad, mode="reflect", count=1): ...
class ReflectionPad2d(_Pad, mode="reflect", count=2): ...
class ReflectionPad3d(_Pad, mode="reflect", count=3): ...
class ReplicationPad1d(_Pad, mode="replicate", count=1): ...
class ReplicationPad2d(_Pad, mode="replicate", count=2): ...
class ReplicationPad3d(_Pad, mode="replicate", count=3): ...
class ZeroPad1d(_Pad, count=1): ...
class ZeroPad2d(_Pad, count=2): ...
class ZeroPad3d(_Pad, count=3): ...
# fmt: on
