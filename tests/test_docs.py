"""Runs the examples of the README and the manual, page by page and in order, in an empty folder.

A block marked `no-run` is left out, and one marked `peers` runs only in the peers suite. A block
`text output` shows some of what the one before it prints, and only its numbers may differ.
"""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from executor.cli import main
from tests.support.published_folders import folder_path, speech_path

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# Every other page of the manual, a new one too, is about a task.
NOT_TASKS = {
    "architecture",
    "benchmarks",
    "changelog",
    "contributing",
    "glossary",
    "index",
    "operators",
    "tour",
}
TASK_PAGES = [
    page
    for folder in ("docs", "docs/recipes")
    for page in sorted((ROOT / folder).glob("*.md"))
    if page.stem not in NOT_TASKS
]
BLOCK = re.compile(
    r"^```(python|bash)(?: ([\w-]+))?\n(.*?)^```(?:\s*^```text output\n(.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)


def blocks(page, *marks):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code, output) for language, mark, code, output in found if mark in marks]


def cases():
    for page in PAGES:
        if blocks(page, ""):
            yield pytest.param(page, ("",), id=page.stem)
        if blocks(page, "peers"):
            yield pytest.param(
                page, ("", "peers"), id=f"{page.stem}-peers", marks=pytest.mark.peers
            )


def run_shell(code):
    """Plain onnxloom commands run in this process, which saves importing onnx for each."""
    lines = [line for line in code.replace("\\\n", " ").splitlines() if shlex.split(line, True)]
    if all(line.startswith("onnxloom ") and not re.search(r"[|<>$*;&]", line) for line in lines):
        for line in lines:
            expected = int(match[1]) if (match := re.search(r"# exits with (\d)", line)) else 0
            assert main(shlex.split(line, comments=True)[1:]) == expected, line
    else:
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


def without_numbers(text):
    return " ".join(re.sub(r"-?\d[\d.,]*(e[-+]\d+)?( ?[mµ]?s\b)?", " # ", text).split())


@pytest.mark.parametrize(("page", "marks"), list(cases()))
def test_examples_run(page, marks, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    if page.stem == "teach-an-answer":  # It starts from the export of another page.
        shutil.copytree(folder_path("smol-int4"), "smol")
    if page.stem == "text-and-speech" and "peers" in marks:  # The reader's own recording.
        shutil.copy(speech_path(), "talk.wav")
    variables = {}
    for number, (language, code, output) in enumerate(blocks(page, *marks)):
        if language == "bash":
            run_shell(code)
        else:
            script = tmp_path / f"block_{number}.py"
            script.write_text(code, encoding="utf-8")
            variables = runpy.run_path(str(script), variables)
        printed = without_numbers("".join(capfd.readouterr()))
        for part in output.split("...\n"):
            assert without_numbers(part) in printed


@pytest.mark.parametrize("page", TASK_PAGES, ids=lambda page: page.stem)
def test_a_task_page_opens_with_a_checked_example_and_ends_with_the_fine_print(page):
    text = page.read_text(encoding="utf-8")
    introduction = text[: text.index("```")]
    assert "\n## " not in introduction
    assert len(introduction.split()) <= 80

    example = BLOCK.match(text, len(introduction))
    assert example, "The first block is neither Python nor shell."
    _, mark, _, output = example.groups(default="")
    assert mark in ("", "peers")
    assert output.strip(".\n"), "No `text output` block follows the first example."

    assert re.findall(r"^## (.*)", BLOCK.sub("", text), re.MULTILINE)[-1:] == ["Fine print"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
