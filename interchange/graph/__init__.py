"""Queries and edits on onnx-ir graphs, subgraphs included."""
