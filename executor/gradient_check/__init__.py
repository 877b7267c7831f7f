"""Verifies a model's gradients against float64 finite differences."""

from executor.gradient_check.check import check_gradients
from executor.gradient_check.report import GradientReport

__all__ = ["GradientReport", "check_gradients"]
