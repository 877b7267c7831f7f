"""Makes CUDA ready for onnxruntime, or says why it cannot be."""

import ctypes
import io
import re
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata

import onnxruntime

from interchange.errors import BackendError

_INSTALL = (
    'pip uninstall -y onnxruntime onnxruntime-gpu, then pip install "onnxruntime-gpu[cuda,cudnn]"'
)


def prepare_cuda(device: int) -> None:
    """Loads the CUDA libraries, and raises with every cause if that device cannot be used."""
    if sys.platform == "darwin":
        raise BackendError("CUDA is not usable: macOS has none. Use the 'coreml' or 'cpu' backend.")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        if _is_installed("onnxruntime-gpu"):
            cause = (
                "onnxruntime and onnxruntime-gpu are both installed over each other, and the CPU "
                "build won"
            )
        else:
            cause = "this is the CPU build of onnxruntime"
        raise BackendError(f"CUDA is not usable: {cause}. Run {_INSTALL}.")
    libraries = missing_libraries()
    if problem := _device_problem(device):
        raise BackendError(f"CUDA is not usable: {problem} {libraries}".strip())


@cache
def missing_libraries() -> str:
    """Loads the libraries once. Returns a sentence on those that failed to load, if any."""
    with redirect_stdout(io.StringIO()) as printed:  # It reports failures in no other way.
        onnxruntime.preload_dlls()
    names = re.findall(r"Failed to load ([^\s:]+)", printed.getvalue())
    if not names:
        return ""
    return f'Missing library: {", ".join(names)}. Run pip install "onnxruntime-gpu[cuda,cudnn]".'


def _is_installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))


def _device_problem(device: int) -> str | None:
    name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        driver = ctypes.CDLL(name)
    except OSError:
        return f"no device, because no NVIDIA driver is installed ({name} cannot be loaded)."
    count = ctypes.c_int(0)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):
        return (
            f"no device was found (the driver's error is {status}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES."
        )
    if device >= count.value:
        return f"no device cuda:{device}. The driver sees {count.value}, numbered from 0."
    return None
