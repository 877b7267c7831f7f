"""Queries and edits on onnx-ir graphs, subgraphs included.

Asking
    queries      a model's graphs and nodes; a node's bodies, attributes and what it reads
    constants    the tensor that a value holds, wherever the file keeps it
    flow         what depends on what
    moves        where a tensor's elements come from and go, through nodes that only move them
    patterns     groups of nodes, found by their shape
    scopes       the layer that a node comes from, and readable names for its weights

Changing
    editing      new nodes beside or in place of old ones; `transforms.rewriting` builds them
    extraction   some nodes as a model of their own
    exposure     other outputs
    inlining     function calls replaced by their bodies
    naming       unique names
"""
