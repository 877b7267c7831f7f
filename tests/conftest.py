import gc
import os

import pytest

# Tests import onnxruntime and OpenVINO directly too, so this cannot be left to `executor`.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
# The tests run one process to a core, so more threads would only contend.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Graphs are many small objects, and the collector would keep walking over all the tests."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A peer that is missing must not pass for a peer that agrees."""
    report = yield
    if report.skipped and item.get_closest_marker("peers"):
        report.outcome = "failed"
        report.longrepr = f"A peers test may not be skipped: {report.longrepr}"
    return report
