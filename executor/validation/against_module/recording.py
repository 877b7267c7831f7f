"""Runs a PyTorch module, and records each operation with its layer and its line of source."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

from executor.conversion import as_array
from executor.validation.against_module.sketches import Sketch, sketch
from executor.validation.expected import ModuleCall, leaves
from executor.validation.numerics.reference import Feeds
from interchange.tensors import Array

# With these, a tensor's value reaches Python, where a tracer cannot follow it.
_READS_A_VALUE = ("__bool__", "__float__", "__int__", "item", "is_nonzero", "equal", "allclose")
# With these, a forward asks whether it is being exported.
_EXPORT_FLAGS = ("is_in_onnx_export", "is_tracing", "is_exporting", "is_compiling")


@dataclass(eq=False)
class Call:
    """One call of a module."""

    layer: str
    module: Any
    caller: "Call | None"
    results: list["Step"] = field(default_factory=list)

    def enclosing(self) -> list["Call"]:
        """This call and those around it, the innermost first."""
        return [self, *(self.caller.enclosing() if self.caller else ())]


class Place(NamedTuple):
    """Where the module is at some moment."""

    call: Call
    lines: tuple[str, ...]
    """The stack as `file:line`, innermost first. PyTorch's own frames count only if all are."""

    @property
    def source(self) -> str:
        return self.lines[0] if self.lines else ""

    @property
    def key(self) -> tuple[str, ...]:
        """What is the same in another run."""
        return self.call.layer, *self.lines


@dataclass(eq=False)
class Step:
    """One tensor that the module was given or has computed."""

    number: int
    function: str
    place: Place
    reads: list["Step"]
    weights: dict[str, Any]
    """The parameters and buffers that the operation reads, by their qualified names."""
    sketch: Sketch | None
    array: Array | None = None


class Decision(NamedTuple):
    """An answer that Python code got, and may have branched on."""

    place: Place
    answer: Any
    steps_before: int
    is_export_flag: bool


@dataclass
class Changes:
    """What an experiment does otherwise. The module itself stays as it is."""

    answers: Mapping[tuple[str, ...], Any] = field(default_factory=dict)
    """For the decisions at some places, by `Place.key`."""
    weights: Mapping[str, Any] = field(default_factory=dict)
    toggled: Collection[Any] = ()
    """These modules run in eval mode if they are in training mode, and the other way round."""


class Recording:
    """A run of a module. Of its tensors, only the steps whose numbers are in `keep` stay whole."""

    def __init__(
        self,
        subject: ModuleCall,
        feeds: Feeds,
        changes: Changes | None = None,
        keep: Collection[int] = (),
    ) -> None:
        torch = self._torch = sys.modules["torch"]
        self._changes, self._keep = changes or Changes(), keep
        folders = Path(str(torch.__file__)).parent, Path(__file__).parents[1]
        self._own_folders = tuple(f"{folder}{os.sep}" for folder in folders)
        self._call = Call("", subject.module, None)
        self._steps_of = torch.utils.weak.WeakIdKeyDictionary()
        self._weight_names = {id(x): name for name, x in _weights(subject.module)}
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        self.decisions: list[Decision] = []

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
            def __torch_function__(_, *arguments: Any, **named: Any) -> Any:
                return self._operate(*arguments, **named)

        tensors = subject.tensors(feeds)
        for tensor in tensors.values():
            self._add(tensor, "input", Place(self._call, ()), [], {})
        with self._watching(subject.module):
            self.result = subject.run(tensors, Mode())

    def step_of(self, tensor: Any) -> Step | None:
        step: Step | None = self._steps_of.get(tensor) if self._is_tensor(tensor) else None
        return step

    def sketches(self) -> dict[Step, Sketch]:
        return {step: step.sketch for step in self.steps if step.sketch}

    def _is_tensor(self, item: Any) -> bool:
        return isinstance(item, self._torch.Tensor)

    @contextmanager
    def _watching(self, root: Any) -> Iterator[None]:
        torch = self._torch
        with ExitStack() as stack:
            for name, module in root.named_modules():
                if name and not isinstance(module, torch.jit.ScriptModule):  # That takes no hook.
                    enter = partial(self._enter, name)
                    stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                    stack.enter_context(module.register_forward_hook(self._leave, always_call=True))
            for module in self._changes.toggled:
                stack.enter_context(patch.object(module, "training", not module.training))
            homes = [torch.onnx, torch.jit, torch.compiler]
            flags = {id(getattr(h, n)) for h in homes for n in _EXPORT_FLAGS if hasattr(h, n)}
            # A file may have imported a flag by name.
            homes += {sys.modules.get(type(module).__module__) for module in root.modules()}
            for home in filter(None, homes):
                for name, flag in [item for item in vars(home).items() if id(item[1]) in flags]:
                    stack.enter_context(patch.object(home, name, partial(self._ask_flag, flag)))
            yield

    def _enter(self, layer: str, module: Any, arguments: Any) -> None:
        self._call = Call(layer, module, self._call)
        self.calls.append(self._call)

    def _leave(self, module: Any, arguments: Any, result: Any) -> None:
        self._call.results = list(filter(None, map(self.step_of, leaves(result))))
        self._call = self._call.caller or self._call

    def _place(self) -> Place:
        frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not ModuleCall.run.__code__:
            frames.append(frame)
            frame = frame.f_back
        theirs = [f for f in frames if not f.f_code.co_filename.startswith(self._own_folders)]
        chosen = theirs or [f for f in frames if f.f_code.co_name == "forward"]
        return Place(self._call, tuple(f"{f.f_code.co_filename}:{f.f_lineno}" for f in chosen))

    def _ask_flag(self, flag: Callable[[], bool]) -> Any:
        if sys._getframe(1).f_code.co_filename.startswith(self._own_folders):
            return flag()
        return self._decide(flag(), is_export_flag=True)

    def _decide(self, answer: Any, *, is_export_flag: bool) -> Any:
        place = self._place()
        self.decisions.append(Decision(place, answer, len(self.steps), is_export_flag))
        return type(answer)(self._changes.answers.get(place.key, answer))

    def _operate(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = list(filter(self._is_tensor, leaves([args, kwargs])))
        weights = {self._weight_names[id(x)]: x for x in operands if id(x) in self._weight_names}
        if swaps := {id(weights[k]): x for k, x in self._changes.weights.items() if k in weights}:
            swap = self._torch.utils._pytree.tree_map
            args, kwargs = swap(lambda x: swaps.get(id(x), x), (args, kwargs))
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in _READS_A_VALUE:
            return self._decide(result, is_export_flag=False)
        results = leaves(args[0] if name == "__setitem__" else result)
        if not (written := list(filter(self._is_tensor, results))):
            return result
        place = self._place()
        # A tensor from elsewhere, such as TorchScript or NumPy, most likely follows the last step.
        reads = [
            self.step_of(x) or self._add(x, "unknown", place, self.steps[-1:], {})
            for x in operands
            if id(x) not in self._weight_names
        ]
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        for tensor in written:
            if id(tensor) in self._weight_names:
                continue
            step = self._add(tensor, name.strip("_"), place, reads, weights)
            if is_in_place and (whole := self.step_of(tensor._base)):  # A view changes its base.
                self._add(tensor._base, step.function, place, [whole, step], {})
        return result

    def _add(
        self, tensor: Any, function: str, place: Place, reads: list[Step], weights: dict[str, Any]
    ) -> Step:
        is_plain = tensor.layout == self._torch.strided and not (
            tensor.is_nested or tensor.is_quantized or tensor.is_meta
        )
        array = as_array(tensor, None, function) if is_plain else None
        step = Step(len(self.steps), function, place, reads, weights, sketch(array))
        if array is not None and step.number in self._keep:
            step.array = array.copy()
        self.steps.append(step)
        self._steps_of[tensor] = step
        return step


def _weights(root: Any) -> Iterator[tuple[str, Any]]:
    """Parameters, buffers, and tensors that are plain attributes. The first name comes last."""
    tensor_type = sys.modules["torch"].Tensor
    for layer, module in reversed(list(root.named_modules())):
        for name, item in (vars(module) | dict(module.named_buffers(recurse=False))).items():
            if isinstance(item, tensor_type):
                yield f"{layer}.{name}".lstrip("."), item
        yield from module.named_parameters(layer, recurse=False)
