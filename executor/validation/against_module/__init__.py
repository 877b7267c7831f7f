"""Finds the layer of a PyTorch module that its export gets wrong.

check        the module as one side of a comparison, and its tree of layers
diagnosis    experiments on the module, which tell why the file differs
weights      whether the file holds a layer's weights
divergence   the first operation of the module that the file gets wrong
matching     which tensors of the file equal which of the module
scopes       the layers that the exporters say nodes come from
recording    a run of the module, operation by operation
sketches     a few numbers that stand for a tensor

PyTorch is not imported here: whoever has a module has loaded it.
"""
