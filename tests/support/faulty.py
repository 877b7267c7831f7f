"""A backend with a fault of one's choosing, for `compare` to find."""

import os
import time

import numpy as np

from executor.runtimes.base import Settings
from executor.runtimes.reference import ReferenceRuntime
from interchange.errors import ExecutionError


class FaultyRuntime:
    """The reference, but for nodes of the operator `op`, and with `after` only behind that one.

    `fault` is `scale` (by 1.001), `ulp` (one step up), `negate`, `nan`, `three` (4 in place of
    3), `crash`, `hang`, `refuse`, or `corrupt`: the process then dies at its next Neg.
    """

    is_corrupt = False

    def __init__(self, model, settings):
        self._runtime = ReferenceRuntime(model, Settings())
        self._options = settings.options

    def run(self, feeds, outputs):
        return self._runtime.run(feeds, outputs, self._spoil)

    def _spoil(self, node, inputs, outputs):
        fault, after = self._options["fault"], self._options.get("after")
        if FaultyRuntime.is_corrupt and node.op_type == "Neg":
            os.abort()
        producers = [v.producer().op_type for v in node.inputs if v is not None and v.producer()]
        if node.op_type != self._options["op"] or (after and after not in producers):
            return
        if fault == "corrupt":
            FaultyRuntime.is_corrupt = True
            return
        if fault == "crash":
            os.abort()
        if fault == "hang":
            time.sleep(60)
        if fault == "refuse":
            raise ExecutionError("Not today.")
        y = outputs[0]
        spoilt = {
            "scale": y * 1.001,
            "ulp": np.nextafter(y, np.inf),
            "negate": -y,
            "nan": y * np.nan,
            "three": np.where(y == 3, 4, y),
        }[fault]
        outputs[0] = np.asarray(spoilt, y.dtype)
