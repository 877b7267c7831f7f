"""The arguments and options that commands share."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from interchange.errors import InputError


def option(names: str, metavar: str, text: str, least: int | None = None) -> Any:
    """An option that takes a value. `names` is such as `--tensor -t`."""
    return typer.Option(*names.split(), metavar=metavar, help=text, min=least)


ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model file, or example:tagger.")
]
InputsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME=VALUE",
        help="A file (.npy, .npz, .pb, .safetensors, .json, .csv, a picture or audio) or a "
        "literal for one input, or without NAME= a file that holds several. Repeatable.",
    ),
]
_BACKEND_HELP = "cpu, reference, cuda, cuda:N, openvino, or another of `onnxloom backends`."
BackendOption = Annotated[str, option("--backend -b", "NAME", _BACKEND_HELP)]
BackendsOption = Annotated[
    list[str] | None, option("--backend -b", "NAME", f"{_BACKEND_HELP} Repeatable.")
]
BackendSettingsOption = Annotated[
    list[str] | None, option("--option", "KEY=VALUE", "A setting of the backend. Repeatable.")
]
OutputOption = Annotated[Path | None, option("--output -o", "PATH", "Write the results here.")]
MODEL_FILE = "OUT.onnx"
"""The metavar of an option that writes a model. As `-o`, only such a one may replace MODEL."""
ModelOutputOption = Annotated[Path, option("--output -o", MODEL_FILE, "The model to write.")]
MODEL_OR_FOLDER = "OUT"
ModelOrFolderOption = Annotated[
    Path,
    option("--output -o", MODEL_OR_FOLDER, "The model to write, or for a folder a new folder."),
]
TensorsOption = Annotated[
    list[str] | None,
    option("--tensor -t", "NAME", "An output or intermediate to give. Repeatable."),
]
VariantOption = Annotated[
    str | None, option("--variant", "NAME", "Which of a folder's files: q4 for model_q4.onnx.")
]
BeamsOption = Annotated[int | None, option("--beams", "N", "Search with N hypotheses.", 1)]
PrecisionOption = Annotated[
    str | None,
    option("--precision", "TYPE", "Such as float64, which the reference backend offers."),
]
ThreadsOption = Annotated[int | None, option("--threads", "N", "The most threads to use.", 1)]
SeedOption = Annotated[int | None, option("--seed", "N", "Makes random draws repeat.", 0)]
SizesOption = Annotated[
    list[str] | None, option("--size", "NAME=N", "A dimension (batch=4) or a shape (x=1,576).")
]
ImageOption = Annotated[
    list[str] | None,
    option(
        "--image",
        "KEY=VALUE",
        "How to prepare a picture: size=224, shorter=256, normalize=imagenet, mean=, std=, "
        "range=-1:1, channels=bgr, layout=hwc, filter=, background=. Repeatable.",
    ),
]
RateOption = Annotated[
    int | None, option("--rate", "HZ", "The model's sample rate, for audio in or out.", 1)
]
SignatureOption = Annotated[
    list[str] | None,
    option(
        "--signature",
        "NAME.FIELD=VALUE",
        "What an input or output means, as in x.batch_axis=1, x.role=ids or mask.polarity=padding. "
        "`onnxloom inspect` shows what is assumed. Repeatable.",
    ),
]
StraightThroughOption = Annotated[
    bool,
    typer.Option("--straight-through", help="Pass gradients through rounding and quantisation."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

TimeoutOption = Annotated[float | None, option("--timeout", "SECONDS", "Give up after this long.")]
LimitOption = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="NAME=N",
        help="Change tensor_bytes, loop_trips, nesting, inlined_nodes or decompressed_bytes, as "
        "in tensor_bytes=32GiB. Repeatable.",
    ),
]


def parse_pairs(arguments: Iterable[str] | None, option: str) -> dict[str, str]:
    """The `KEY=VALUE` arguments of a repeatable option."""
    pairs = {}
    for argument in arguments or ():
        key, equals, value = argument.partition("=")
        if not key or not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {argument!r}.")
        pairs[key] = value
    return pairs


def parse_state(arguments: Iterable[str] | None) -> dict[str, str | None] | None:
    """The pairs of `--state`, as `Stream` takes them."""
    return {name: out or None for name, out in parse_pairs(arguments, "--state").items()} or None


def parse_media(image: Iterable[str] | None, rate: int | None) -> dict[str, Any]:
    """The arguments of `Media` that were given."""
    given = {"image": parse_pairs(image, "--image"), "rate": rate}
    return {name: value for name, value in given.items() if value}


def parse_signature(arguments: Iterable[str] | None) -> dict[str, Any]:
    """The keyword argument that `--signature` stands for, or none if it was not given."""
    signature: dict[str, dict[str, Any]] = {}
    for key, text in parse_pairs(arguments, "--signature").items():
        name, dot, field = key.rpartition(".")
        if not dot:
            raise InputError(f"--signature takes NAME.FIELD=VALUE, as in {key}.time_axis=0.")
        is_axis = field.endswith("_axis") and re.fullmatch(r"-?\d+", text)
        value = int(text) if is_axis else None if text in ("", "none", "None") else text
        signature.setdefault(name, {})[field] = value
    return {"signature": signature} if signature else {}


def parse_limits(arguments: Iterable[str]) -> dict[str, int]:
    pairs = parse_pairs(arguments, "--limit")
    return {name.replace("-", "_"): _amount(text) for name, text in pairs.items()}


def _amount(text: str) -> int:
    match = re.fullmatch(r"(\d[\d_]*(?:\.\d+)?(?:e\d\d?)?) ?(?:([kmgt])(i)?)?b?", text.lower())
    if not match:
        raise InputError(f"A limit is a number such as 5000000, 5e6 or 32GiB, not {text!r}.")
    number, prefix, binary = match.groups()
    return int(Decimal(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def parse_numbers(text: str, kind: type, flag: str) -> tuple[Any, ...]:
    try:
        return tuple(map(kind, re.split(r"[,:x]|\.\.", text.strip("[]()"))))
    except ValueError:
        raise InputError(f"{flag} takes numbers, as its --help shows, not {text!r}.") from None


def parse_sizes(arguments: Iterable[str] | None) -> dict[str, Any]:
    return {k: parse_numbers(v, int, "--size") for k, v in parse_pairs(arguments, "--size").items()}
