"""The small models that come with onnxloom."""

from pathlib import Path

from interchange.errors import FileError, suggestion

PREFIX = "example:"


def example_path(name: str) -> Path:
    """The file of a packaged example model, such as `tagger`."""
    package = Path(__file__).parent
    installed = package / "_examples"
    folder = installed if installed.is_dir() else package.parent / "models"
    examples = {path.stem: path for path in sorted(folder.glob("*.onnx"))}
    if not isinstance(name, str) or name not in examples:
        raise FileError(f"There is no example model {name!r}. {suggestion(name, examples)}")
    return examples[name]


def model_path(argument: str) -> Path:
    """The file that a model argument names: a path, or `example:NAME`."""
    if argument.startswith(PREFIX):
        return example_path(argument.removeprefix(PREFIX))
    return Path(argument)
