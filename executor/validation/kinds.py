"""The fixed words of a report. Each is stored and printed as its plain string."""

from enum import StrEnum, auto

# Sides of a comparison that are no backend.
OTHER, EXPECTED, REFERENCE = "other", "expected", "reference"
ORACLE = "judge"
"""The key of the float64 reference in `Report.backends`."""


class _Word(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


class Cause(_Word):
    """Why a node is at fault."""

    KERNEL = auto()
    OPTIMIZER = auto()
    REFUSAL = auto()
    CRASH = auto()
    MODEL = auto()
    PADDING = auto()
    PRECISION = auto()
    ROUNDING = auto()
    SIZE = auto()


class Diagnosis(_Word):
    """What a difference between a PyTorch module and its export looks like."""

    EXPORT_MODE = "export-mode"
    FROZEN_BRANCH = "frozen-branch"
    FIXED_SIZE = "fixed-size"
    STALE_WEIGHT = "stale-weight"
    TRANSPOSED_WEIGHT = "transposed-weight"
    TRAINING_MODE = "training-mode"


class NoteKind(_Word):
    """What a note is about. Those that weaken the verdict most come first."""

    DECODING = auto()
    NONFINITE = auto()
    BRANCH = auto()
    CONSTANT = auto()
    SATURATED = auto()
    UNCHECKED = auto()
    ILL_CONDITIONED = "ill-conditioned"
    UNSPECIFIED = auto()
    PADDING = auto()
    EQUIVALENT = auto()
    PLACEMENT = auto()
    RANDOM = auto()
