"""Checks that runtimes agree, and names the node at fault."""

from executor.validation.comparison import compare
from executor.validation.inputs import generate_feeds
from executor.validation.report import Fault, Report

__all__ = ["Fault", "Report", "compare", "generate_feeds"]
