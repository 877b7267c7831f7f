"""The Node process in which onnxruntime-web runs. `wasm.cjs` is the other end of the pipes."""

import json
import os
import shutil
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from executor.shell import quoted
from executor.timeouts import stopping
from interchange.errors import BackendError, ExecutionError

Message = tuple[dict[str, Any], list[bytearray]]


class NodeProcess:
    def __init__(self, threads: int) -> None:
        install = f"npm install --prefix {quoted(sys.prefix)} onnxruntime-web"
        if (node := shutil.which("node")) is None:
            raise BackendError(f"This needs Node.js (nodejs.org). Install it, then run: {install}")
        script = Path(__file__).with_name("wasm.cjs")
        self._process = subprocess.Popen(
            [node, script, str(threads), sys.prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.close = weakref.finalize(self, _close, self._process, os.getpid())
        self.lock = threading.Lock()
        self.opened: set[int] = set()
        self.released: list[int] = []
        """Models that nothing refers to any more. The next request closes them."""
        greeting, _ = self.ask(None)
        if "error" in greeting:
            raise BackendError(f"onnxruntime-web is missing ({greeting['error']}). Run: {install}")
        self.version: str = greeting["version"]

    def is_alive(self) -> bool:
        return self.close.alive and self._process.poll() is None

    def ask(self, header: Mapping[str, Any] | None, chunks: Sequence[Any] = ()) -> Message:
        try:
            with stopping(self._process.kill):
                if header is not None:
                    self._send(header, chunks)
                answer = json.loads(self._read_chunk())
                return answer, [self._read_chunk() for _ in range(answer["chunks"])]
        except BaseException as error:
            self.close()  # An answer still to come would be taken for that of the next request.
            if isinstance(error, EOFError | OSError):
                status = self._process.returncode
                raise ExecutionError(f"onnxruntime-web crashed Node (status {status}).") from None
            raise

    def _send(self, header: Mapping[str, Any], chunks: Sequence[Any]) -> None:
        assert self._process.stdin is not None
        released = [self.released.pop() for _ in range(len(self.released))]
        self.opened.difference_update(released)
        first = json.dumps({**header, "chunks": len(chunks), "released": released}).encode()
        for chunk in (first, *chunks):
            self._process.stdin.write(len(chunk).to_bytes(8, sys.byteorder))
            self._process.stdin.write(chunk)
        self._process.stdin.flush()

    def _read_chunk(self) -> bytearray:
        return self._read(int.from_bytes(self._read(8), sys.byteorder))

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        if self._process.stdout.readinto(data) < length:  # type: ignore[union-attr]
            raise EOFError
        return data


def _close(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        with suppress(OSError), process:  # This closes the pipes, and waits.
            pass


_running: dict[tuple[int, int], NodeProcess] = {}
_starting = threading.Lock()


def node_process(threads: int) -> NodeProcess:
    """The process that all sessions share, since compiling the engine takes about a second."""
    key = os.getpid(), threads
    with _starting:
        if key not in _running or not _running[key].is_alive():
            _running[key] = NodeProcess(threads)
        return _running[key]
