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
_CUDNN = "cudnn64_9.dll" if sys.platform == "win32" else "libcudnn.so.9"
# CUDA_ERROR_SYSTEM_DRIVER_MISMATCH and CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
_UNFIT_DRIVER = (803, 804)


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
    if _library(_CUDNN) is None:  # It counts this one as optional, and stays silent.
        names.append(_CUDNN)
    if not names:
        return ""
    return f'Missing library: {", ".join(names)}. Run pip install "onnxruntime-gpu[cuda,cudnn]".'


def _is_installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))


def _library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _device_problem(device: int) -> str | None:
    name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    if (driver := _library(name)) is None:
        return f"no device, because no NVIDIA driver is installed ({name} cannot be loaded)."
    version, count = ctypes.c_int(0), ctypes.c_int(0)
    driver.cuDriverGetVersion(ctypes.pointer(version))
    # 12040 stands for 12.4. A driver runs any build of its own major version, or an older one.
    major, minor = divmod(version.value // 10, 100)
    needed = int(onnxruntime.cuda_version.partition(".")[0] or 0)
    if 0 < major < needed:
        return (
            f"the NVIDIA driver is too old. It supports CUDA {major}.{minor}, and this build of "
            f"onnxruntime needs CUDA {needed}. Update the driver, or install a build of "
            f"onnxruntime-gpu for CUDA {major}."
        )
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count))
    if status in _UNFIT_DRIVER:
        return (
            f"the NVIDIA driver does not match its libraries (its error is {status}). Update it, "
            "or restart the machine if it has just been updated."
        )
    if status:
        return (
            f"no device was found (the driver's error is {status}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES."
        )
    if device >= count.value:
        return f"no device cuda:{device}. The driver sees {count.value}, numbered from 0."
    return None
