"""What MkDocs cannot find by itself: the public names, and files outside docs/."""

import inspect
import re
from pathlib import Path
from typing import Any

import executor
import interchange

ROOT = Path(__file__).parent.parent
_MEMBERS = re.compile(r"^<!-- members of (\S+?)(?:, (without|only) (\S+))? -->$", re.MULTILINE)
_SOURCE_LINK = re.compile(r"\[([^]]+)\]\((?:\.\./)+(?:models|benchmarks|scripts|tests)/[^)]*\)")
_TEST_MARK = re.compile(r"^(```\w+) (?:no-run|peers|output)$", re.MULTILINE)
_PACKAGES = {"ex": executor, "ix": interchange, "ix.nn": interchange.nn}


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if (outside := ROOT / Path(page.file.src_uri).name.upper().replace(".MD", ".md")).exists():
        markdown = outside.read_text(encoding="utf-8").replace("](docs/", "](")
        markdown = markdown.replace("CHANGELOG.md", "changelog.md")
    markdown = _TEST_MARK.sub(r"\1", markdown)
    return _MEMBERS.sub(_members, _SOURCE_LINK.sub(r"`\1`", markdown))


def _members(match: re.Match[str]) -> str:
    """An entry for each public name. Packages import those on use, which hides them from griffe."""
    prefix, mode, module = match.groups()
    entries = []
    for name in sorted(_PACKAGES[prefix].__all__, key=str.lower):
        member = inspect.unwrap(getattr(_PACKAGES[prefix], name))
        if not (inspect.isfunction(member) or inspect.isclass(member)):
            continue
        if mode is None or member.__module__.startswith(module) == (mode == "only"):
            options = f"      heading: {prefix}.{name}\n      toc_label: {name}\n"
            entries.append(f"::: {member.__module__}.{member.__name__}\n    options:\n{options}")
    return "\n".join(entries)
