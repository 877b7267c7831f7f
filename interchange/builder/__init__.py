"""Lazy expressions, and their translation to and from ONNX graphs.

What an expression is
    value          `Value`, the handle that users hold
    methods        its base class, which the floors above fill
    expression     the immutable graph behind it: `Term`, `Call` and `Body`
    types          the element type and shape of a term
    leaves         inputs, parameters and constants
    marks          `detach` and custom gradients, which a file holds as Identity nodes

How it grows: every function of `interchange.op` ends in `calls.apply`
    calls          checks one use of an operator, and records it
    attributes     converts and checks its attributes
    inference      finds the types of its outputs
    known_values   follows the elements of shape tensors
    bodies         traces Python functions into branches and loops
    operators      the parts of `interchange.op` that no schema gives

From expressions to a model
    building       `build`
    liveness       finds what the outputs need
    targets        checks that the target opset can express each call
    downgrades     the older forms of operators
    old_opsets     nodes for the opsets before 18
    lowering       names the tensors and writes the nodes

From a model to expressions
    lifting        reads any graph back
    upgrades       old versions of operators, in terms of the newest
    foreign        operators that onnx has no schema for
    models         a lifted model, with its names, to add to and write again
    weights        which stored tensors are weights
    adapted        which of them belong to LoRA adapters

Tools for tensor functions and gradient rules
    sizes          shapes as values
    bounds         whether an expression is sure to be finite
    replay         repeats a body on other values
    closed_scan    a Scan that OpenVINO accepts
    assertions     checks that fail at run time, on every runtime
    function_bodies  an operator in terms of simpler ones, from its schema
    protos         calls and types as protobuf messages
"""
