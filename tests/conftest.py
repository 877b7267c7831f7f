import os

import pytest

# Tests import onnxruntime and OpenVINO directly too, so this cannot be left to `executor`.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A peer that is missing must not pass for a peer that agrees."""
    report = yield
    if report.skipped and item.get_closest_marker("peers"):
        report.outcome = "failed"
        report.longrepr = f"A peers test may not be skipped: {report.longrepr}"
    return report
