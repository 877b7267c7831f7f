"""Gradient rules, one module for each family of operators. Importing this registers them all."""

import pkgutil
from importlib import import_module

import interchange.ops  # noqa: F401  (rules use the operators of Value)

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
