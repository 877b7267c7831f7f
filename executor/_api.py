"""The public names of `executor`. Whatever is listed here is supported for good."""

from executor.evaluation import evaluate
from executor.pipelines.chat import Chat
from executor.pipelines.generation import generate
from executor.pipelines.pipeline import load_pipeline
from executor.pipelines.transcription import transcribe
from executor.pipelines.transcripts import Segment, Transcript
from executor.quantization.quantizing import quantize
from executor.quantization.results import QuantizationResult
from executor.reference import register_kernel
from executor.repairs.changes import RepairResult
from executor.repairs.repairing import repair
from executor.runtimes import Description, Runtime, Settings, list_backends
from executor.sequences.batching import run_batched
from executor.sequences.series.api import run_series
from executor.sequences.stream import Stream
from executor.session import Session
from executor.training import TrainingResult, save_adapter, to_torch, train
from executor.validation.comparison import compare
from executor.validation.exporting import ExportError, export
from executor.validation.gradients import GradientReport, check_gradients
from executor.validation.inputs import generate_feeds
from executor.validation.report import Fault, Report

__all__ = [
    "Chat",
    "Description",
    "ExportError",
    "Fault",
    "GradientReport",
    "QuantizationResult",
    "RepairResult",
    "Report",
    "Runtime",
    "Segment",
    "Session",
    "Settings",
    "Stream",
    "TrainingResult",
    "Transcript",
    "check_gradients",
    "compare",
    "evaluate",
    "export",
    "generate",
    "generate_feeds",
    "list_backends",
    "load_pipeline",
    "quantize",
    "register_kernel",
    "repair",
    "run_batched",
    "run_series",
    "save_adapter",
    "to_torch",
    "train",
    "transcribe",
]
