"""Copies a model's structure, and shares only the data of its weights.

`onnx_ir.Model.clone` needs sorted nodes, and shares tensors, types and attributes, through which
a change to the copy would reach the original.
"""

import copy
from dataclasses import replace

import onnx_ir as ir

from interchange.files.weights import alias
from interchange.limits import check_nesting


def copy_model(model: ir.Model) -> ir.Model:
    functions = []
    for function in model.functions.values():
        copier = _Copier()
        functions.append(
            ir.Function(
                function.domain,
                function.name,
                function.overload,
                graph=copier.graph(function.graph, 0),
                attributes=[copier.attribute(a, 0) for a in function.attributes.values()],
            )
        )
    duplicate = ir.Model(
        _Copier().graph(model.graph, 0),
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=functions,
        metadata_props=dict(model.metadata_props),
        device_configurations=model.device_configurations,
    )
    duplicate.meta.update(model.meta)
    return duplicate


class _Copier:
    def __init__(self) -> None:
        self._values: dict[ir.Value, ir.Value] = {}

    def graph(self, graph: ir.Graph, depth: int) -> ir.Graph:
        check_nesting(depth)
        duplicate = ir.Graph(
            [self._value(value) for value in graph.inputs],
            [self._value(value) for value in graph.outputs],
            nodes=[self._node(node, depth) for node in graph],
            initializers=[self._value(value) for value in graph.initializers.values()],
            doc_string=graph.doc_string,
            opset_imports=dict(graph.opset_imports),
            name=graph.name,
            metadata_props=dict(graph.metadata_props),
        )
        duplicate.meta.update(graph.meta)
        return duplicate

    def attribute(self, attribute: ir.Attr, depth: int) -> ir.Attr:
        value = attribute.value
        if value is not None:
            match attribute.type:
                case ir.AttributeType.GRAPH:
                    value = self.graph(value, depth + 1)
                case ir.AttributeType.GRAPHS:
                    value = [self.graph(graph, depth + 1) for graph in value]
                case ir.AttributeType.TENSOR:
                    value = alias(value)
                case ir.AttributeType.TENSORS:
                    value = [alias(tensor) for tensor in value]
        return ir.Attr(
            attribute.name,
            attribute.type,
            value,
            attribute.ref_attr_name,
            doc_string=attribute.doc_string,
        )

    def _node(self, node: ir.Node, depth: int) -> ir.Node:
        duplicate = ir.Node(
            node.domain,
            node.op_type,
            [None if value is None else self._value(value) for value in node.inputs],
            [self.attribute(attribute, depth) for attribute in node.attributes.values()],
            overload=node.overload,
            outputs=[self._value(value) for value in node.outputs],
            version=node.version,
            name=node.name,
            doc_string=node.doc_string,
            metadata_props=dict(node.metadata_props) or None,
            device_configurations=tuple(map(self._placement, node.device_configurations)),
        )
        if node.meta:
            duplicate.meta.update(node.meta)
        return duplicate

    def _placement(self, placement: ir.NodeDeviceConfiguration) -> ir.NodeDeviceConfiguration:
        specs = tuple(
            spec if spec.value is None else replace(spec, value=self._value(spec.value))
            for spec in placement.sharding_specs
        )
        return replace(placement, sharding_specs=specs)

    def _value(self, value: ir.Value) -> ir.Value:
        if value not in self._values:
            duplicate = self._values[value] = ir.Value(
                name=value.name,
                type=_copy_type(value.type),
                shape=None if value.shape is None else value.shape.copy(),
                doc_string=value.doc_string,
                const_value=None if value.const_value is None else alias(value.const_value),
                metadata_props=dict(value.metadata_props) or None,
            )
            if value.meta:
                duplicate.meta.update(value.meta)
        return self._values[value]


def _copy_type(declared: ir.TypeProtocol | None) -> ir.TypeProtocol | None:
    if isinstance(declared, ir.TensorType):
        return ir.TensorType(declared.dtype, denotation=declared.denotation)
    return declared and copy.deepcopy(declared)
