"""Verifies a model's gradients against float64 finite differences."""

from executor.validation.gradients.check import check_gradients
from executor.validation.gradients.report import GradientReport

__all__ = ["GradientReport", "check_gradients"]
