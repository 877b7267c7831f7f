"""For users' test suites."""

from typing import Any

from executor.validation.comparison import compare
from executor.validation.report import Report
from interchange.files import ModelLike

__all__ = ["assert_agree"]


def assert_agree(model: ModelLike, other: Any = None, **options: Any) -> Report:
    """Fails with the verdict if `compare`, given the same arguments, finds a fault."""
    __tracebackhide__ = True
    report = compare(model, other, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report
