import sys

import pytest

import executor as ex


@pytest.fixture(scope="package", autouse=True)
def _faulty_backend(tmp_path_factory):
    """Installs tests/support/faulty.py as the backend `faulty`."""
    folder = tmp_path_factory.mktemp("plugin")
    (info := folder / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[onnxloom.backends]\nfaulty = tests.support.faulty:FaultyRuntime\n"
    )
    sys.path.append(str(folder))
    yield
    sys.path.remove(str(folder))


@pytest.fixture
def compare_faulty():
    def compare(model, op, fault="scale", after=None, **keywords):
        options = {"op": op, "fault": fault, "after": after}
        return ex.compare(model, backends=["faulty"], options=options, **keywords)

    return compare
