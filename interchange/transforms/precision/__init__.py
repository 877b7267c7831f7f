"""Rewrites a model in narrower types. What to narrow is decided by `executor.quantization`.

preparation   the plain form of a model that the others start from
probing       a model that measures how far each tensor moves the outputs

Half types
    halves        which nodes can change their type, and the change itself
    masks         constants that stand for minus infinity

Integers
    layers        the weights, each as a matrix, and the nodes that read them
    rounding      a matrix as codes and scales, with error compensation
    integers      codes in place of weights, and integer arithmetic, in standard operators
    microsoft     the same in onnxruntime's own operators
"""
