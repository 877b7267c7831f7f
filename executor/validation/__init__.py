"""Checks that runtimes and models agree, and names the node at fault.

Start at `comparison`, which puts each sample through the checks. `many` does so for a folder.

What is compared:
    graphs/            the model under test, and pieces cut out of it
    inputs/            feeds derived from its graph
    samples, expected  feeds and outputs that the user gives

The checks, which share a `context`:
    against_runtimes/  backends, node by node and as a whole
    against_model/     a second model, layer by layer
    against_outputs    saved outputs, or those of a function
    padding            a row alone against that row in a batch
    numerics/          what they all measure with: the reference and the tolerances

What comes of it:
    findings, report   faults, notes and measurements
    rendering/         the report as text, as a page and as a repro

Nothing is imported here, so that a backend's process can start before onnx has loaded.
"""
