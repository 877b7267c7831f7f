"""Run, validate and stream ONNX models. The `interchange` package builds them."""

import os
from typing import TYPE_CHECKING

from interchange._lazy import lazy_exports

# Both runtimes send telemetry unless these are set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

if TYPE_CHECKING:
    from executor import backend as backend
    from executor import testing as testing
    from executor._api import *  # noqa: F403
else:
    __getattr__, __dir__ = lazy_exports(globals())
