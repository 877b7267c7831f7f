"""Makes onnxruntime's WebGPU plug-in ready, or says why it cannot be."""

from functools import cache
from typing import Any

import onnxruntime

from interchange.errors import BackendError
from interchange.extras import require

WEBGPU = "WebGpuExecutionProvider"
NO_ADAPTER = (
    "WebGPU is not usable: it found no GPU. On Linux it needs a Vulkan driver and libvulkan.so.1. "
    "To run it on the CPU, install Mesa's lavapipe and set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1."
)


@cache  # A process may register the library only once.
def _devices() -> list[Any]:
    def found() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == WEBGPU]

    if not found():  # A build may have it inside, or the program may have registered it.
        library = require("onnxruntime_ep_webgpu", "webgpu").get_library_path()
        try:
            onnxruntime.register_execution_provider_library("onnxloom.webgpu", library)
        except Exception as error:
            raise BackendError(f"onnxruntime cannot load its WebGPU plug-in: {error}") from None
    return found()


def webgpu_device() -> Any:
    if not (devices := _devices()):
        raise BackendError(NO_ADAPTER)
    return devices[0]
