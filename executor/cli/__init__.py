"""The `onnxloom` command: argument parsing and printing only."""
