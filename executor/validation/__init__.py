"""Checks that runtimes, models and gradients are right, and names the node at fault.

A module imports only from the lines below its own.

    many                  a folder of samples, as a job
    comparison            `compare`: prepares each model once, and puts each sample through:
    against_runtimes/       backends, node by node and as a whole
    against_model/          a second model, layer by layer
    against_outputs         saved outputs, or those of a function
    padding                 a row alone against that row in a batch
    gradients/            `check_gradients`
    inputs/               feeds derived from the graph
    expected, samples     outputs and feeds that the user gives
    context, findings     what the checks share, and where they say what they find
    report                the results, with the ways to show and store them
    rendering/            results as text, as a page and as a repro
    results, kinds        faults, notes and measurements; their causes and kinds
    coverage              the branches, thresholds and leaves that samples reach
    graphs/               the prepared model, and small models that are cut out of it
    numerics/             the float64 reference, tolerances and the conditioning check

Nothing is imported here, so that a backend's process can start before onnx has loaded.
"""
