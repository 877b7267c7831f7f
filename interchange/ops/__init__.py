"""Tensor functions under PyTorch's names, in the family of the operator that each is built on.

A name in a family's `__all__` is public as `interchange.NAME`. A line in `methods/named.py` makes
it a method too. `arguments` and `promotion` hold what the families share.
"""

# ruff: noqa: F403

from interchange.builder.marks import detach as detach
from interchange.ops import methods  # noqa: F401  (gives Value its methods)
from interchange.ops.activation import *
from interchange.ops.attention import *
from interchange.ops.complex_pairs import *
from interchange.ops.control_flow import *
from interchange.ops.convolution import *
from interchange.ops.creation import *
from interchange.ops.ctc import *
from interchange.ops.custom_gradients import *
from interchange.ops.distances import *
from interchange.ops.dropouts import *
from interchange.ops.elementwise.arithmetic import *
from interchange.ops.elementwise.comparison import *
from interchange.ops.elementwise.exponential import *
from interchange.ops.elementwise.special import *
from interchange.ops.elementwise.trigonometry import *
from interchange.ops.indexing import *
from interchange.ops.linear_algebra import *
from interchange.ops.losses import *
from interchange.ops.models import *
from interchange.ops.normalization import *
from interchange.ops.padding import *
from interchange.ops.patches import *
from interchange.ops.pooling import *
from interchange.ops.random import *
from interchange.ops.reduction import *
from interchange.ops.repetition import *
from interchange.ops.resize import *
from interchange.ops.sampling import *
from interchange.ops.scattering import *
from interchange.ops.shape import *
from interchange.ops.signal import *
from interchange.ops.sorting import *
