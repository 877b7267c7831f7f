"""Pictures as the values of an input. It needs the `image` extra."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from executor.ports import Port
from interchange.errors import FileError, InputError
from interchange.extras import require
from interchange.limits import check_tensor_size
from interchange.tensors import Array, Dim

SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM.{12}[\x0c-\x7c]\0{3}|II[*+]\0|MM\0[*+]|RIFF....WEBP|GIF8[79]a",
    re.DOTALL,
)
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif")

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF")
_MODES = {"grey": "L", "rgb": "RGB", "bgr": "RGB", "rgba": "RGBA"}
_CHANNELS = {1: "grey", 3: "rgb", 4: "rgba"}
_CHANNEL_AXIS = re.compile(r"c$|.*chan", re.IGNORECASE)
_BATCH_AXIS = re.compile(r"[nb]$|.*batch|unk__|None$", re.IGNORECASE)
_ORIENTATION = 0x0112
# The statistics of ImageNet's training set, with which most published classifiers were trained.
_IMAGENET = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}
_NUMBER = r"-?(\d+\.?\d*|\.\d+)"
_SYNTAX = {
    "size": (r"[1-9]\d{0,4}(x[1-9]\d{0,4})?", "WIDTHxHEIGHT, or one number for both"),
    "shorter": (r"[1-9]\d{0,4}", "a number of pixels"),
    "filter": ("nearest|bilinear|bicubic|lanczos", "nearest, bilinear, bicubic or lanczos"),
    "channels": ("|".join(_MODES), "grey, rgb, bgr or rgba"),
    "layout": ("chw|hwc", "chw or hwc"),
    "background": ("white|black", "white or black"),
    "range": (f"{_NUMBER}:{_NUMBER}", "LOW:HIGH"),
    "mean": (f"{_NUMBER}(,{_NUMBER})*", "a number, or one for each channel"),
    "std": (f"{_NUMBER}(,{_NUMBER})*", "a number, or one for each channel"),
    "normalize": ("imagenet", "imagenet"),
}


@dataclass(frozen=True)
class _Target:
    """What an input takes. A size of None is free."""

    channels: str
    is_planar: bool
    width: int | None
    height: int | None


def image_options(given: Mapping[str, str]) -> dict[str, str]:
    """The settings of `--image`, checked."""
    options = {key: value.lower().replace("gray", "grey") for key, value in given.items()}
    for key, value in options.items():
        if key not in _SYNTAX:
            raise InputError(f"--image has no setting {key!r}. It has {', '.join(_SYNTAX)}.")
        if not re.fullmatch(_SYNTAX[key][0], value):
            raise InputError(f"--image {key}= takes {_SYNTAX[key][1]}, not {given[key]!r}.")
    return (_IMAGENET if options.pop("normalize", None) else {}) | options


def read_image(
    file: BinaryIO, source: str, port: Port, options: Mapping[str, str]
) -> tuple[Array, list[str]]:
    """The picture as `port` takes it, and in words each step that led there."""
    image, steps = _decoded(file, source)
    target = _target(port, options)
    image, white = _converted(image, target.channels, options.get("background"), steps)
    pixels = np.atleast_3d(np.asarray(_resized(image, target, options, steps)))
    if target.channels == "bgr":
        pixels = pixels[..., ::-1]
    if pixels.shape[2] == 1 and target.channels != "grey":
        opaque = [np.full_like(pixels, white or 1)] * (target.channels == "rgba")
        pixels = np.dstack([pixels] * 3 + opaque)
    values = _scaled(pixels, white, port, options, steps)
    values = values.transpose(2, 0, 1) if target.is_planar else values
    rank = 4 if port.shape is None else len(port.shape)
    if rank > 2:
        return values.reshape((1,) * (rank - 3) + values.shape), steps
    if not _is_flat(port):
        return values.reshape(pixels.shape[:2]), steps
    if values.size != (port.shape or ())[-1]:
        raise InputError(
            f"The input {port.name!r} ({port.describe()}) takes a row of values, and {source} has "
            f"{values.size:,}. Give the size and channels that it was made for with "
            "--image size=WIDTHxHEIGHT and --image channels=grey or rgb."
        )
    return values.reshape((1, -1)[2 - rank :]), [*steps, "flattened"]


def _decoded(file: BinaryIO, source: str) -> tuple[Any, list[str]]:
    images = require("PIL.Image", "image")
    try:
        image = images.open(file, formats=_FORMATS)
        check_tensor_size((image.height, image.width, 4), np.uint8)
        steps = [f"{image.format} {image.width}x{image.height}"]
        steps += ["its first frame"] * (getattr(image, "n_frames", 1) > 1)
        if image.getexif().get(_ORIENTATION) in range(2, 9):
            steps.append("turned as its EXIF data says")
        return require("PIL.ImageOps", "image").exif_transpose(image), steps
    except (
        OSError,
        SyntaxError,
        ValueError,
        EOFError,
        TypeError,
        images.DecompressionBombError,
    ) as error:
        cause = (
            "its header is not valid" if isinstance(error, images.UnidentifiedImageError) else error
        )
        raise FileError(
            f"{source} is a truncated, damaged or oversized picture ({cause}). Save it again."
        ) from error


def _is_flat(port: Port) -> bool:
    """Whether an input takes each picture as one row, as a dense layer does."""
    match port.shape:
        case (_,) | (1 | str() | None, int()):
            return True
    return False


def _planar_sizes(port: Port, layout: str | None) -> tuple[tuple[Dim, ...], bool]:
    """The input's channels, height and width, and whether they come in that order."""
    shape = port.shape or (None,) * 4
    if _is_flat(port):
        return (None, None, None), layout != "hwc"
    if len(shape) == 2:
        return (1, *shape), True
    ends = {"chw": shape[-3], "hwc": shape[-1]}
    found = [layout] if layout else [name for name, size in ends.items() if size in _CHANNELS]
    found = found or [name for name, size in ends.items() if _CHANNEL_AXIS.match(str(size))]
    if not found and len(shape) == 3 and _BATCH_AXIS.match(str(shape[0])):
        return (1, *shape[1:]), True
    if len(found) != 1:
        raise InputError(
            f"Cannot tell which axis of {port.name!r} ({port.describe()}) holds a picture's "
            "channels. Say so with --image layout=chw or --image layout=hwc."
        )
    return (shape[-3:], True) if found == ["chw"] else ((shape[-1], *shape[-3:-1]), False)


def _target(port: Port, options: Mapping[str, str]) -> _Target:
    if port.dtype is None or port.is_text or port.shape == ():
        raise InputError(f"The input {port.name!r} ({port.describe()}) cannot take a picture.")
    sizes, is_planar = _planar_sizes(port, options.get("layout"))
    count, height, width = (size if isinstance(size, int) else None for size in sizes)
    usual = "grey" if _is_flat(port) else _CHANNELS.get(count or 3, "rgb")
    channels = options.get("channels", usual)
    if count not in (None, len(_MODES[channels])):
        raise InputError(
            f"The input {port.name!r} ({port.describe()}) takes {count} channels, so "
            f"a picture in {channels} does not fit it."
        )
    if "size" in options:
        width, height = (list(map(int, options["size"].split("x"))) * 2)[:2]
    return _Target(channels, is_planar, width, height)


def _converted(
    image: Any, channels: str, background: str | None, steps: list[str]
) -> tuple[Any, int | None]:
    """The picture in these channels, and the value of white if that is known."""
    images = require("PIL.Image", "image")
    steps.append(f"as {channels}")
    if image.mode[0] in "IF":  # Pillow would clip deep grey to 255, and not scale it.
        white = 65535 if image.mode.startswith("I;16") else None
        return images.fromarray(np.asarray(image, np.float32)), white
    if image.has_transparency_data and channels != "rgba":
        image = image.convert("RGBA")
        if background:
            image = images.alpha_composite(images.new("RGBA", image.size, background), image)
            steps.append(f"laid on {background}")
        elif image.getextrema()[3][0] < 255:
            steps.append("its transparency ignored (see --image background=)")
    return image.convert(_MODES[channels]), 255


def _resized(image: Any, target: _Target, options: Mapping[str, str], steps: list[str]) -> Any:
    """Sizes are rounded as torchvision rounds them."""
    final = size = target.width or image.width, target.height or image.height
    if "shorter" in options:
        size = tuple(int(options["shorter"]) * side // min(image.size) for side in image.size)
        final = target.width or size[0], target.height or size[1]
    check_tensor_size((*size, 4), np.uint8)
    if size != image.size:
        name = options.get("filter", "bilinear")
        how = (
            "resized"
            if "shorter" in options or size[0] * image.height == size[1] * image.width
            else "stretched"
        )
        image = image.resize(size, require("PIL.Image", "image").Resampling[name.upper()])
        steps.append(f"{how} to {size[0]}x{size[1]} ({name})")
    if final != size:
        left, top = (round((whole - part) / 2) for whole, part in zip(size, final, strict=True))
        if final[0] > size[0] or final[1] > size[1]:
            raise InputError(
                f"A picture of {size[0]}x{size[1]} has no centre of {final[0]}x{final[1]}. Raise "
                "--image shorter=."
            )
        image = image.crop((left, top, left + final[0], top + final[1]))
        steps.append(f"cropped to its central {final[0]}x{final[1]}")
    return image


def _scaled(
    pixels: Array, white: int | None, port: Port, options: Mapping[str, str], steps: list[str]
) -> Array:
    assert port.dtype is not None
    is_integer, values = port.dtype.kind in "iub", pixels.astype(np.float64)
    if white is not None:
        usual = f"0:{white if port.dtype == np.uint16 else 255 if is_integer else 1}"
        low, high = map(float, options.get("range", usual).split(":"))
        values = low + values.clip(0, white) * (high - low) / white
        steps.append(f"scaled to [{low:g}, {high:g}]")
    elif "range" in options:
        raise InputError("A 32-bit picture has no range of its own. Use --image mean= and std=.")
    else:
        steps.append("with its values as they are")
    if options.keys() & {"mean", "std"}:
        texts = options.get("mean", "0"), options.get("std", "1")
        mean, std = (np.array(text.split(","), float) for text in texts)
        if {len(mean), len(std)} - {1, pixels.shape[2]} or not std.all() or is_integer:
            raise InputError(
                f"--image mean= and std= need a float input, a std that is not 0, and 1 value or "
                f"one for each channel. {port.name!r} ({port.describe()}) has {pixels.shape[2]}."
            )
        values = (values - mean) / std
        steps.append(f"less {texts[0]}, over {texts[1]}")
    elif not is_integer and "range" not in options:
        steps.append("not normalised (see --image)")
    return values.round() if is_integer else values
