"""Rewrites a model until a runtime gets it right.

repairing   `repair`: compare, change, and check again
search      the forms that make one faulty group of nodes right, found by trial
pieces      such a group as a model of its own
versions    an opset and an IR version that the backends take
declared    shapes that a file declares wrongly
batches     a batch size that is baked into the graph
changes     what is reported of each
"""
