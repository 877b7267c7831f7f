"""Turns a model of a whole series into one step of a stream.

model        `make_streaming`: finds the series, and writes the step with its declaration
conversion   walks the graph, and gives each node to its rule
rules        how each family of operators streams
site         what a rule is given, and the common case of a node that leaves time alone
step         the clock, the state, and delays, masks and windows built from them
signals      a tensor in a stream: its time axis, length and delay
patterns     which pairs of positions a mask lets attention see
sizes        arithmetic on shapes
lengths      exact functions of the length of the series
"""

from interchange.transforms.streaming.model import make_streaming

__all__ = ["make_streaming"]
