"""Lazy expressions, and their translation to and from ONNX graphs."""
