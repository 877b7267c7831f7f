"""An ONNX model as a module of PyTorch."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from executor.session import Session
from interchange.autodiff.selection import DifferentiableModel
from interchange.builder.weights import weights_of
from interchange.errors import GradientError, InputError, listing
from interchange.extras import require
from interchange.files import ModelLike, as_model, to_proto
from interchange.graph.constants import is_fed
from interchange.transforms.training import eval_mode, with_weights
from interchange.transforms.training.modes import statistics_updates
from interchange.transforms.training.passes import Passes, split_passes
from interchange.transforms.weights import read_weights

torch = require("torch", "torch")

_Opened = tuple[Passes, Session, Session | None]


class OnnxModule(torch.nn.Module):  # type: ignore[misc,name-defined]
    """A parameter has the path of its layer as its name, and the layout that the file gives it."""

    def __init__(
        self, model: ModelLike, backend: str, threads: int | None, straight_through: bool
    ) -> None:
        super().__init__()
        self._model, self._straight_through = as_model(model), straight_through
        self._settings: dict[str, Any] = {"backend": backend, "threads": threads}
        self._inputs = [value.name or "" for value in self._model.graph.inputs if is_fed(value)]
        self._opened: dict[tuple[bool, tuple[str, ...]], _Opened] = {}
        lifted = DifferentiableModel(self._model)
        ys = list(lifted.outputs.values())
        weights = weights_of(ys, through_quantized=True)
        trained = {x.name for x in lifted.default_weights(ys, through_quantized=True)}
        statistics = [old.name or "" for old, _ in statistics_updates(ys, weights)]
        self._paths: dict[str, str] = {}
        for name, array in read_weights(
            self._model, [*(x.name or "" for x in weights), *statistics]
        ).items():
            owner, key, self._paths[name] = self._place(lifted.readable_names.get(name, name))
            if name in statistics:
                owner.register_buffer(key, _tensor(array))
            else:
                owner.register_parameter(key, torch.nn.Parameter(_tensor(array), name in trained))
        self._dtypes = {name: x.dtype for name, x in self._stored().items()}

    def _place(self, name: str) -> tuple[Any, str, str]:
        """The module that holds a tensor, its key there, and its whole path."""
        owner: Any = self
        *parts, key = path = [part or "_" for part in name.split(".")]
        for at, part in enumerate(parts):
            while hasattr(owner, part) and part not in dict(owner.named_children()):
                part = path[at] = f"{part}_"
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = owner.get_submodule(part)
        while hasattr(owner, key):
            key = path[-1] = f"{key}_"
        return owner, key, ".".join(path)

    def _stored(self) -> dict[str, Any]:
        tensors = self.state_dict(keep_vars=True)
        return {name: tensors[path] for name, path in self._paths.items()}

    def forward(self, /, *positional: Any, **named: Any) -> Any:
        given = dict(zip(self._inputs, positional, strict=False))
        if len(given) < len(positional) or given.keys() & named.keys():
            raise InputError(f"The model takes {listing(self._inputs)}, each once.")
        stored = self._stored()
        for name in (name for name, x in stored.items() if x.dtype != self._dtypes[name]):
            raise InputError(
                f"The file computes with {self._paths[name]} in {self._dtypes[name]}, and the "
                f"module cannot change that to {stored[name].dtype}. Export it in that type."
            )
        feeds = stored | given | named
        wrt = tuple(name for name, x in feeds.items() if getattr(x, "requires_grad", False))
        opened = self._open(wrt if torch.is_grad_enabled() else ())
        outputs = _Run.apply(opened, feeds, *(feeds[name] for name in opened[0].gradients))
        return outputs[0] if len(outputs) == 1 else outputs

    def _open(self, wrt: tuple[str, ...]) -> _Opened:
        if (key := (self.training, wrt)) not in self._opened:
            model = self._model if self.training else eval_mode(self._model)
            passes = split_passes(model, self._paths, wrt, self._straight_through)
            backward = None
            if passes.backward is not None:
                backward = Session(passes.backward, match_dimensions=False, **self._settings)
            self._opened[key] = passes, Session(passes.forward, **self._settings), backward
        return self._opened[key]

    def to_onnx(self) -> ir.Model:
        """The model with the module's present weights, in evaluation mode."""
        arrays = {name: _array(x) for name, x in self._stored().items()}
        return eval_mode(with_weights(self._model, arrays))

    def __getstate__(self) -> dict[str, Any]:
        """Sessions cannot be copied, and are opened again when they are needed."""
        return vars(self) | {"_opened": {}, "_model": to_proto(self._model)}


class _Run(torch.autograd.Function):  # type: ignore[misc,name-defined]
    @staticmethod
    def forward(context: Any, opened: _Opened, feeds: Mapping[str, Any], *wrt: Any) -> Any:
        passes, forward, backward = opened
        # PyTorch notices a change in place to a tensor that is saved. Anything else is copied.
        watched = {
            n: x for n, x in feeds.items() if torch.is_tensor(x) and n not in passes.statistics
        }
        arrays = {n: _array(x) if n in watched else deepcopy(_array(x)) for n, x in feeds.items()}
        found = arrays | forward.run(arrays)
        for name, output in passes.statistics.items():
            feeds[name].copy_(_tensor(found[output]))
        read = backward.inputs if backward else ()
        context.opened, kept = opened, {p.name: found[p.name] for p in read if p.name in found}
        devices = (x.device for x in reversed(list(feeds.values())) if torch.is_tensor(x))
        device = next(devices, None)
        outputs = tuple(_tensor(found[name], device) for name in passes.outputs)
        pairs = list(zip(passes.outputs, outputs, strict=True))
        context.mark_non_differentiable(
            *(y for name, y in pairs if torch.is_tensor(y) and name not in passes.seeds)
        )
        # PyTorch frees what is saved after the backward pass, so the arrays go with a tensor.
        (holder := torch.empty(0)).kept = kept
        context.save_for_backward(*wrt, *(x for n, x in watched.items() if n in kept), holder)
        context.set_materialize_grads(False)
        context.shapes = {name: (found[name].shape, found[name].dtype) for name in passes.seeds}
        return outputs

    @staticmethod
    def backward(context: Any, *given: Any) -> Any:
        if torch.is_grad_enabled():
            raise GradientError("to_torch has no second derivative. Use interchange.hessian.")
        (passes, _, backward), saved = context.opened, context.saved_tensors
        pairs = zip(passes.outputs, given, strict=True)
        used = {name: _array(g) for name, g in pairs if g is not None and name in passes.seeds}
        seeds = {
            seed: used[name] if name in used else np.zeros(*context.shapes[name])
            for name, seed in passes.seeds.items()
        }
        found = backward.run(saved[-1].kept | seeds)
        # None, unlike zeros, keeps an optimiser's decay and momentum off an unused head.
        reached = {name for output in used for name in passes.reached[output]}
        gradients = (
            _tensor(found[output], x.device).to(x.dtype) if name in reached else None
            for (name, output), x in zip(passes.gradients.items(), saved, strict=False)
        )
        return None, None, *gradients


def _array(x: Any) -> Any:
    if isinstance(x, list | tuple) and any(map(torch.is_tensor, x)):
        return list(map(_array, x))
    if torch.is_tensor(x) and x.dtype is torch.bfloat16:
        return _array(x.detach().view(torch.int16)).view(ml_dtypes.bfloat16)
    return x.numpy(force=True) if torch.is_tensor(x) else x


def _tensor(x: Any, device: Any = None) -> Any:
    """A copy, since the backward pass may read the array. What PyTorch cannot hold stays as is."""
    if isinstance(x, list):
        return [_tensor(each, device) for each in x]
    if isinstance(x, np.ndarray) and x.dtype == ml_dtypes.bfloat16:
        return _tensor(x.view(np.int16), device).view(torch.bfloat16)
    is_plain = isinstance(x, np.ndarray) and issubclass(x.dtype.type, np.number | np.bool_)
    return torch.tensor(x, device=device) if is_plain else x
