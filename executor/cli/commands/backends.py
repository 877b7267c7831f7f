"""`onnxloom backends`."""

from rich.text import Text

from executor.cli.options import JsonOption
from executor.cli.printing import print_json, print_table


def command(as_json: JsonOption = False) -> None:
    """Show which backends work here, and why the others do not."""
    from executor.runtimes import list_backends

    statuses = list_backends()
    if as_json:
        print_json({"backends": [{**vars(status), "usable": status.usable} for status in statuses]})
        return
    answers = {True: Text("yes", "green"), False: Text("no", "red")}
    rows = [(s.name, answers[s.usable], s.problem or str(s.description)) for s in statuses]
    print_table(["Backend", "Usable", "Detail"], rows)
