import shlex
from types import SimpleNamespace

import pytest

from executor import shell


@pytest.mark.parametrize("argument", ["h=hn", "x=my talk.wav", "a;b $(c)", "it's"])
def test_a_posix_shell_reads_an_argument_back(argument, monkeypatch):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="darwin"))
    assert shlex.split(shell.quoted(argument)) == [argument]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"x=C:\in\a.npy", r"x=C:\in\a.npy"),
        ("x=my talk & more", '"x=my talk & more"'),
        ('"$(a)%b%', '"??(a)?b?"'),
    ],
)
def test_windows_gets_double_quotes_and_nothing_to_expand(argument, expected, monkeypatch):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert shell.quoted(argument) == expected
