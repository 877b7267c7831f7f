"""Says what a file really is, when it is not what was asked for."""

import re

_ZIP = b"PK\x03\x04"
_EXPORT = "Export the model to ONNX first"

# What the first bytes match, what that is, and the remedy where a model was wanted.
_FOREIGN_MODELS = (
    (
        rb"\x80[\x02-\x05]|PK\x03\x04.*?(data\.pkl|\.data/ts_code|/archive_format|/data/weights)",
        "a PyTorch or pickle file, which is never unpickled here",
        f"{_EXPORT}, with torch.onnx.export (or skl2onnx for scikit-learn).",
    ),
    (
        rb".{4}\0{4}\{",
        "a safetensors file, which holds weights but no graph",
        f"{_EXPORT}, with torch.onnx.export or optimum-cli.",
    ),
    (
        rb".{4}ORTM",
        "an .ort file, in onnxruntime's own format",
        "Use the .onnx file from which it was converted.",
    ),
    (rb".{4}TFL3", "a TensorFlow Lite model", f"{_EXPORT}, with tf2onnx."),
    (rb"\x89HDF", "an HDF5 file, as Keras writes", f"{_EXPORT}, with Keras's model.export."),
    (rb"GGUF", "a GGUF file, as llama.cpp reads", f"{_EXPORT}, from the original weights."),
    (
        rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}\.npy",
        "a NumPy file",
        "Pass it as an input, with -i.",
    ),
    (_ZIP, "a zip archive", "Unpack it, and name the .onnx file inside."),
    (rb".{257}ustar", "a tar archive", "Unpack it, and name the .onnx file inside."),
    (rb"\xfd7zXZ|BZh[1-9]|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed file", "Unpack it first."),
    (
        rb"\x89PNG|\xff\xd8\xff|%PDF|RIFF|OggS|fLaC",
        "a picture, sound or document",
        "Check the path.",
    ),
)
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|!--|\?xml)\b", re.IGNORECASE)


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def failed_download(head: bytes) -> str | None:
    """The rest of a sentence about a file that stands where the real one should be."""
    if not head:
        return "is empty (0 bytes). The download or export failed: fetch or write it again."
    if is_lfs_pointer(head):
        return (
            "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository, or "
            "download the real file."
        )
    if _WEB_PAGE.match(head):
        return (
            "is an HTML or XML page: the download saved a web page instead of the file. Use the "
            "raw link (on Hugging Face, /resolve/ instead of /blob/), and log in if that is needed."
        )
    return None


def other_than_model(head: bytes) -> str | None:
    """The rest of a sentence about a file whose first bytes show that it is no ONNX model."""
    if problem := failed_download(head):
        return problem
    if not head.strip(b"\0"):
        return "starts with nothing but zeros. Its download never finished: fetch it again."
    for pattern, kind, remedy in _FOREIGN_MODELS:
        if re.match(pattern, head, re.DOTALL):
            return f"is {kind}, not an ONNX model. {remedy}"
    return None
