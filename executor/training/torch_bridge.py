"""`to_torch`. PyTorch is imported only when it is called."""

from typing import Any

from interchange.arguments import typechecked
from interchange.files import ModelLike


@typechecked
def to_torch(
    model: ModelLike,
    backend: str = "cpu",
    *,
    threads: int | None = None,
    straight_through: bool = False,
) -> Any:
    """A model as a `torch.nn.Module` that autograd passes through.

    It takes inputs by position or by name, and gives one tensor or a tuple. The weights are its
    parameters. The backward pass reads what the forward pass has kept, and does not repeat it.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`.
        backend: As for `Session`, and so is `threads`.
        straight_through: As for `grad`.
    """
    from executor.training.torch_module import OnnxModule

    return OnnxModule(model, backend, threads, straight_through)
