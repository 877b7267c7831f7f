"""Models with external data, in a cache that huggingface_hub filled from a server on loopback."""

import hashlib
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.processes import posix_only
from tests.support.sample_models import WIDTH, linear, weights

pytestmark = [pytest.mark.peers, posix_only]

X = np.ones((2, WIDTH), np.float32)


def hub(folder):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = (folder / Path(self.path).name).read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            self.send_response(200)
            headers = {"ETag": digest, "Content-Length": len(content), "X-Repo-Commit": "a" * 40}
            headers |= {"X-Xet-Hash": digest[::-1], "X-Xet-Refresh-Route": self.path}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

    return HTTPServer(("127.0.0.1", 0), Hub)


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    from huggingface_hub import constants, file_download

    source, cache = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("cache")
    characters = onnx.load(ix.example_path("characters"))
    for name, model in (("m.onnx", linear()), ("characters.onnx", characters)):
        onnx.save(model, source / name, save_as_external_data=True, location=f"{name}_data")

    def transfer(*, incomplete_path, xet_file_data, **_):
        """Stands in for Xet's own protocol. The client still lays out the cache."""
        shutil.copy(source / Path(xet_file_data.refresh_route).name, incomplete_path)

    with hub(source) as server, pytest.MonkeyPatch.context() as patch:
        Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(file_download, "is_xet_available", lambda: True)
        patch.setattr(file_download, "xet_get", transfer)
        patch.setattr(constants, "HF_HUB_DISABLE_XET", False)
        where = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": cache}
        try:
            paths = [
                Path(
                    file_download.hf_hub_download("a/b", f"onnx/{file.name}", token=False, **where)
                )
                for file in source.iterdir()
            ]
        finally:
            server.shutdown()
    assert [path.resolve().parents[1] for path in paths] == [cache.resolve() / "blobs"] * 4
    return paths[0].parent


@pytest.mark.parametrize("backend", ["cpu", "reference", "openvino"])
def test_every_backend(snapshot, backend):
    result = ex.Session(snapshot / "m.onnx", backend).run({"x": X})["y"]
    np.testing.assert_allclose(result, -(X @ weights()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "inspect m.onnx",
        "run m.onnx -i d.npz",
        "run m.onnx -i samples -o out --jobs 2",
        "compare m.onnx",
        "compare m.onnx m.onnx",
        "grad m.onnx --check -o g.onnx",
        "stream m.onnx -i x=samples/a.npy --no-state --window 1",
        "batch m.onnx samples",
        "generate characters.onnx -n 3",
        "train m.onnx -i t.npz --loss mse -o t.onnx",
    ],
)
def test_every_command(snapshot, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=X)
    np.savez("t.npz", x=X, target=X)
    Path("samples").mkdir()
    for name in "ab":
        np.save(f"samples/{name}.npy", X[:1])
    arguments = [str(snapshot / w) if (snapshot / w).is_file() else w for w in line.split()]
    assert main(arguments) == 0
