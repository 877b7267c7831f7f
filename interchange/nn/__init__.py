"""Layers with PyTorch's names, arguments, initial distributions and `state_dict` keys.

    module        `Module`: members, names, modes
    tensors       `Parameter`, `Buffer`, and the generator of initial weights
    checkpoints   `load_state_dict`
    models        a saved model as a module
    stateless     activations, dropout, pools, padding and losses, each made from its function

The other files hold the layers of the family that they are named after.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from interchange._lazy import unknown_names
from interchange.nn import functional as functional
from interchange.nn import init as init
from interchange.nn.attention import *
from interchange.nn.containers import *
from interchange.nn.convolution import *
from interchange.nn.linear import *
from interchange.nn.models import *
from interchange.nn.module import Module as Module
from interchange.nn.normalization import *
from interchange.nn.recurrent import *
from interchange.nn.stateless import *
from interchange.nn.tensors import Buffer as Buffer
from interchange.nn.tensors import Parameter as Parameter
from interchange.nn.tensors import manual_seed as manual_seed
from interchange.nn.transformer import *

if not TYPE_CHECKING:  # Type checkers follow the imports above, but not a computed list.
    __all__ = ["Buffer", "Parameter", "functional", "init", "manual_seed"]
    __all__ += [k for k, v in vars().items() if isinstance(v, type) and issubclass(v, Module)]
    __getattr__ = unknown_names(globals())
