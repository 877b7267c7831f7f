"""Other ways to write a node, which mean the same. `repair` chooses among them by trial.

A rule says nothing of any runtime. The first line of its docstring is what a user is told.
Rules for one operator come before the general ones, and within a file the cheaper come first.
"""

from interchange.transforms.forms import (
    control_flow,
    conversion,
    elementwise,
    general,
    indexing,
    recurrent,
    reduction,
    resize,
    sliding,
)
from interchange.transforms.rewriting import Rule

_FAMILIES = (control_flow, conversion, elementwise, indexing, recurrent, reduction, resize, sliding)
FORMS = tuple(
    rule for module in (*_FAMILIES, general) for rule in vars(module).values() if type(rule) is Rule
)
