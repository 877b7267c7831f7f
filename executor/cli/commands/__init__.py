"""One module for each command, found by its name.

A module defines `command`, a Typer function that returns its exit status or None for 0. It imports
NumPy, onnx and the rest inside that function, so that `--help` is instant. Every command is given
`--timeout` and `--limit`, and an `interchange.Error` that it raises ends it with status 2.
"""
