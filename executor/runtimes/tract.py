"""Runs models on tract."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import onnx_ir as ir

from executor.runtimes.base import Description, Lap, Settings
from executor.runtimes.compiled import CompilingRuntime, check_plain, numeric_feed
from executor.runtimes.explanations import unknown_operator
from interchange.errors import ExecutionError
from interchange.extras import require
from interchange.files import save
from interchange.files.copying import copy_model
from interchange.files.storage import scratch_folder
from interchange.graph.constants import is_fed
from interchange.graph.queries import all_graphs, declared_shape, named_values
from interchange.tensors import Array

tract = require("tract", "tract")

_NAME = f"tract {tract.version()}"
_Facts = tuple[str, ...]


class _Plans:
    """A model's plan for all sizes or, where tract needs the sizes, one for each set of them."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.inputs = [value.name or "" for value in model.graph.inputs if is_fed(value)]
        self.outputs = [value.name or "" for value in model.graph.outputs]
        self._for_sizes = lru_cache(maxsize=8)(self._sized_plan)
        self.general = None
        with suppress(ExecutionError):
            self.general = self._plan(model, ())

    def for_feeds(self, arrays: Sequence[Array]) -> Any:
        return self.general or self._for_sizes(tuple(map(_fact, arrays)))

    def _sized_plan(self, facts: _Facts) -> Any:
        """Declared sizes may be wrong, so they are filled in only where tract cannot infer them."""
        with suppress(ExecutionError):
            return self._plan(_without_size_names(self._model, {}), facts)
        fed = filter(is_fed, self._model.graph.inputs)
        sizes = {
            name: int(size)
            for value, fact in zip(fed, facts, strict=True)
            for name, size in zip(declared_shape(value) or (), fact.split(",")[:-1], strict=False)
            if isinstance(name, str)
        }
        return self._plan(_without_size_names(self._model, sizes), facts)

    def _plan(self, model: ir.Model, facts: _Facts) -> Any:
        with scratch_folder() as folder, _explained(self._model):
            save(model, folder / "model.onnx")  # It reads nothing but files.
            parsed = tract.onnx().load(str(folder / "model.onnx"))
            for index, fact in enumerate(facts):
                parsed.set_input_fact(index, fact)
            for index, name in enumerate(self.outputs if facts else ()):
                if name not in self.inputs:
                    parsed.set_output_fact(index, None)  # Its symbols would clash with the sizes.
            return parsed.into_model().into_runnable()


def _without_size_names(model: ir.Model, sizes: Mapping[Any, int]) -> ir.Model:
    """Those of inner tensors would clash with the numbers that the inputs are given."""
    copy = copy_model(model)
    for graph in all_graphs(copy):
        ends = {*copy.graph.inputs, *copy.graph.outputs}
        for value in {*named_values(graph).values(), *graph.outputs} - ends:
            if (shape := declared_shape(value)) is not None:
                value.shape = ir.Shape([s if isinstance(s, int) else sizes.get(s) for s in shape])
    return copy


class TractRuntime(CompilingRuntime[_Plans]):
    """tract computes on one thread, which is within any limit on threads."""

    def __init__(self, model: ir.Model, settings: Settings) -> None:
        check_plain("tract", settings)
        super().__init__(model, settings)

    def describe(self) -> Description:
        planned = "" if self._whole.general else "planned for each set of input sizes"
        return Description("tract", tract.version(), planned)

    def _compile(self, model: ir.Model) -> _Plans:
        return _Plans(model)

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        plans = self._compiled_for(feeds, outputs)
        arrays = [numeric_feed(_NAME, name, feeds[name]) for name in plans.inputs]
        with _explained(self._model):
            results = dict(zip(plans.outputs, plans.for_feeds(arrays).run(arrays), strict=True))
            return [_to_array(results[name]) for name in outputs]

    def profile(self, feeds: Mapping[str, Any], runs: int) -> Iterator[Lap]:
        plans = self._compiled_for(feeds, self._declared)
        arrays = [numeric_feed(_NAME, name, feeds[name]) for name in plans.inputs]
        with _explained(self._model):  # It picks its own number of runs, and gives their mean.
            nodes = json.loads(plans.for_feeds(arrays).profile_json(arrays))["nodes"]
        for node in nodes:
            if "secs_per_iter" in node:
                yield from [Lap(node["node_name"], node["op_name"], node["secs_per_iter"])] * runs


def _fact(array: Array) -> str:
    kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return ",".join([*map(str, array.shape), kind])


def _to_array(tensor: Any) -> Any:
    try:
        return tensor.to_numpy()
    except tract.TractError:  # What it computes from shapes has a type of its own.
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


@contextmanager
def _explained(model: ir.Model) -> Iterator[None]:
    try:
        yield
    except tract.TractError as error:
        text = str(error).partition("Stack backtrace")[0]
        if found := re.search(r"Unimplemented\((\w+)\)", text):
            raise unknown_operator(model, found[1], _NAME) from None
        cause = " ".join(re.sub(r"\s+Caused by:\s+(0: )?|\n\s+\d+: ", ": ", text).split())
        raise ExecutionError(f"{_NAME} cannot run the model: {cause[:600].rstrip('.')}.") from None
