"""Keeps a name or a path from acting on the shell that a suggested command is pasted into."""

import re
import shlex
import sys


def quoted(argument: str) -> str:
    """One argument, as this system's shells read it."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if re.fullmatch(r"[\w=:./\\-]+", argument):
        return argument
    # No escape suits both cmd and PowerShell, so what either would act on is left to the reader.
    return '"{}"'.format(re.sub('["$%!`\u201c-\u201e]', "?", argument))
