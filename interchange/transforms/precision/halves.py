"""Changes nodes from float32 to a half type, with casts where the two types meet.

A *site* is something that has one type: a node, a stored weight, or a tensor that If, Loop or Scan
passes on. It is named after the first tensor that it gives.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from interchange.graph.constants import constant, is_constant_node, is_stored
from interchange.graph.editing import Store, discard_unused
from interchange.graph.flow import constant_values, downstream, first_output
from interchange.graph.queries import node_label, subgraphs
from interchange.operators.schemas import find_schema
from interchange.operators.traits import UNKNOWN, traits
from interchange.tensors import Array, DType, onnx_type
from interchange.transforms.inference import infer_terms
from interchange.transforms.precision.preparation import is_weight

_SINGLE = ir.DataType.FLOAT


class Read(NamedTuple):
    """An input of a node or an output of a graph, which must have the type of `site`."""

    owner: ir.Node | ir.Graph
    position: int
    site: str | None
    """None stays float32."""


class Sites:
    """The sites of a prepared model, and how its float32 tensors join them."""

    def __init__(self, model: ir.Model, dtype: DType) -> None:
        self.model, self.dtype = model, dtype
        terms = infer_terms(model)
        self._types = {value: term.type for value, term in terms.items()}
        self.nodes: dict[str, ir.Node] = {}
        """The node of each site that is no weight."""
        self.refused: dict[ir.Node, str] = {}
        """Why a node that computes in float32 is no site."""
        self.writers: dict[ir.Value, str] = {}
        self.reads: defaultdict[ir.Value, list[Read]] = defaultdict(list)
        self._results: dict[tuple[ir.Graph, int], str] = {}
        fed = downstream(model.graph, model.graph.inputs)
        self._independent_of_sizes = fed | constant_values(model.graph)
        for node in model.graph.all_nodes():
            if not is_constant_node(node):
                self._add_node(node)
        for graph in model.graphs():
            for at, value in enumerate(graph.outputs):
                if self._is_single(value):
                    self.reads[value].append(Read(graph, at, self._results.get((graph, at))))
        for value in self.reads:
            if is_weight(value) and not (value.is_graph_input() or value.is_graph_output()):
                self.writers[value] = value.name or ""

    def _is_single(self, value: ir.Value | None) -> bool:
        of = self._types.get(value) if value is not None and value.name else None
        return of is not None and of.dtype == np.float32 and of.container is None

    def _add_node(self, node: ir.Node) -> None:
        inputs = {at: x for at, x in enumerate(node.inputs) if x and self._is_single(x)}
        outputs = [value for value in node.outputs if self._is_single(value)]
        if _sets_type(node) or (traits(node).unread and not outputs):
            inputs = {}  # It takes whichever type it is given.
        if not inputs and not outputs:
            return
        sites: dict[int, str] = {}
        following, given = self._following(node, inputs, outputs)
        if reason := self._refusal(node, bool(given or (following and not outputs))):
            self.refused[node] = reason
        elif traits(node).control_flow:
            sites = self._add_slots(node)
        else:
            site = first_output(node).name or ""
            self.nodes[site], sites = node, dict.fromkeys(following, site)
            self.writers.update(dict.fromkeys(given, site))
        for at, value in inputs.items():
            self.reads[value].append(Read(node, at, sites.get(at)))

    def _refusal(self, node: ir.Node, has_half_form: bool) -> str | None:
        facts = traits(node)
        types = [self._types.get(v) for v in (*node.inputs, *node.outputs) if v and v.name]
        if facts is UNKNOWN or None in types:
            return "its operator or its types are unknown"
        if self._independent_of_sizes.isdisjoint(node.outputs):
            return "it computes with sizes, and larger ones would be rounded"
        has_containers = any(of and of.container for of in types) and not facts.control_flow
        is_quantized = facts.quantizes or facts.quantized_inputs
        if not has_half_form or has_containers or facts.random or is_quantized:
            return f"it has no {self.dtype.name} form"
        return None

    def _following(
        self, node: ir.Node, inputs: Collection[int], outputs: list[ir.Value]
    ) -> tuple[list[int], list[ir.Value]]:
        """The inputs and outputs that change their type with the node."""
        schema = find_schema(node.domain, node.op_type, self.model.opset_imports[node.domain])
        if schema is None:
            return list(inputs), outputs
        wanted = f"tensor({self.dtype.name})"
        free = {c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs}
        read = {at: schema.inputs[min(at, len(schema.inputs) - 1)].type_str for at in inputs}
        last = len(schema.outputs) - 1
        written = {y: schema.outputs[min(y.index() or 0, last)].type_str for y in outputs}
        if not (_sets_type(node) or traits(node).control_flow):
            apart = {read[at] for at in read if at in traits(node).settings} - {*written.values()}
            free &= set(read.values()) - apart
        return [at for at in read if read[at] in free], [y for y in written if written[y] in free]

    def _add_slots(self, node: ir.Node) -> dict[int, str]:
        """Returns the sites of the node's inputs. Lists are aligned at their ends."""
        sites: dict[int, str] = {}
        bodies = list(subgraphs(node))
        for at, value in enumerate(node.outputs):
            if self._is_single(value):
                self.writers[value] = value.name or ""
                for body in bodies:
                    self._results[body, at + len(body.outputs) - len(node.outputs)] = (
                        value.name or ""
                    )
        formals = list(bodies[0].inputs)
        scanned = node.attributes.get_int("num_scan_inputs")
        first = 2 if scanned is None else 0  # A Loop starts with its counter and its condition.
        for at, formal in enumerate(formals):
            is_carried = first <= at < len(formals) - (scanned or 0)
            site = self.writers.get(node.outputs[at - first]) if is_carried else formal.name
            if site and self._is_single(formal):
                self.writers[formal] = sites[at + len(node.inputs) - len(formals)] = site
        own = (*node.outputs, *formals)
        self.nodes.update({self.writers[value]: node for value in own if value in self.writers})
        return sites

    def tensors(self) -> Iterator[tuple[ir.Value, str | None, set[str | None]]]:
        """Each tensor that may be rounded, with the site that writes it and those that read it."""
        for value in {**self.writers, **self.reads}:
            writer, readers = self.writers.get(value), {r.site for r in self.reads.get(value, ())}
            if writer or readers - {None}:
                yield value, writer, readers


def _sets_type(node: ir.Node) -> bool:
    return traits(node).converts and "to" in node.attributes


def narrowed(array: Array, dtype: DType) -> Array:
    """A lone number, such as an epsilon, does not become zero."""
    if array.size == 1:
        least = np.float32(ml_dtypes.finfo(dtype).smallest_subnormal)  # type: ignore[no-untyped-call]
        array = np.where(array == 0, array, np.copysign(np.maximum(abs(array), least), array))
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(dtype)


def write_halves(model: ir.Model, dtype: DType, chosen: Collection[str]) -> None:
    """Narrows the chosen sites of a prepared model in place. Its ports keep their types."""
    sites, store, half = Sites(model, dtype), Store(model), onnx_type(dtype)
    for site, node in sites.nodes.items():
        if site in chosen and _sets_type(node):
            node.attributes.add(ir.AttrInt64("to", half))
    for value, writer, _ in list(sites.tensors()):
        is_narrow, name = writer in chosen, value.name or ""
        if is_narrow:
            if value.is_initializer() and (array := constant(value)) is not None:
                value.const_value = ir.Tensor(narrowed(array, dtype), name=name)
            value.dtype = half
        if not (
            reads := [r for r in sites.reads.get(value, ()) if (r.site in chosen) != is_narrow]
        ):
            continue
        target = _SINGLE if is_narrow else half
        leaves = any(isinstance(read.owner, ir.Graph) for read in reads)
        stored = None if writer or leaves or not is_stored(value) else constant(value)
        if stored is not None:
            other = store.add(value.graph, f"{name}_{dtype.name}", narrowed(stored, dtype))
        else:
            other = _cast(value, target, store.names.unique(f"{name}_{target.numpy().name}"))
        for owner, position, _ in reads:
            if isinstance(owner, ir.Node):
                owner.replace_input_with(position, other)
            else:
                owner.outputs[position] = other
        if other.is_graph_output() and other.graph is model.graph:
            other.doc_string, other.name = value.doc_string, name
            value.name = store.names.unique(f"{name}_{dtype.name}")
        if stored is not None:
            discard_unused([value])


def _cast(value: ir.Value, target: ir.DataType, name: str) -> ir.Value:
    result = ir.val(name, target, value.shape)
    cast = ir.node("Cast", [value], {"to": target}, outputs=[result], name=name)
    graph = value.graph
    assert graph is not None
    if producer := value.producer():
        graph.insert_after(producer, cast)
    elif len(graph):
        graph.insert_before(graph[0], cast)
    else:
        graph.append(cast)
    return result


def describe_site(site: str, sites: Sites) -> str:
    """A name that the user knows."""
    node = sites.nodes.get(site)
    return site if node is None or traits(node).control_flow else node_label(node)
