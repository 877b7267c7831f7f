"""The types of a call's outputs.

`outputs` asks onnx about one node at a time, and caches the answers. `direct_shapes` spares it the
question for common operators. Where onnx gives up, `refinement` finds sizes or at least a rank, so
an operator whose result has too vague a shape needs an entry there. `ml` and `microsoft` cover
those domains.
"""

from interchange.builder.inference.outputs import infer

__all__ = ["infer"]
