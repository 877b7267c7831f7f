"""How the equation of Einsum is read."""

ELLIPSIS = "*"
"""What stands for `...`, so that every label is one character."""


def einsum_labels(equation: str) -> tuple[list[str], str]:
    """The labels of each operand, and those of the result, be they written or implied."""
    left, arrow, result = "".join(equation.split()).replace("...", ELLIPSIS).partition("->")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = ELLIPSIS * (ELLIPSIS in left) + "".join(once)
    return left.split(","), result


def dotted(labels: str) -> str:
    """Labels as an equation writes them."""
    return labels.replace(ELLIPSIS, "...")
