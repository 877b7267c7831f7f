"""`train`: puts a model, its data and a loop together."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from executor.decoding.stage import logits_of
from executor.runtimes.registry import lean_options
from executor.session import Session
from executor.stepping import keeps_state_on_device
from executor.training.batches import Batches
from executor.training.checkpoints import Checkpoint, digest
from executor.training.loop import Loop, remedy
from executor.training.records import read_records
from executor.training.results import TrainingResult
from executor.training.schedules import Schedule
from executor.training.sources import GivenBatches, Source, read_arrays
from executor.training.speech import for_speech
from executor.training.steps import InPlaceSteps, Steps, WholeSteps
from executor.training.subject import Subject
from executor.training.texts import Preparation, TextBatches, Tokenizing
from executor.training.validator import Metrics, Validator
from interchange.arguments import check_integers, typechecked
from interchange.autodiff.selection import Selection
from interchange.builder.value import Value
from interchange.errors import ExecutionError, InputError, listing
from interchange.files import ModelLike
from interchange.files.fingerprint import fingerprint
from interchange.files.storage import PathLike, check_writable
from interchange.graph.queries import all_nodes, is_random
from interchange.transforms.training.objective import Objective
from interchange.transforms.training.optimizers import make_optimizer
from interchange.transforms.training.step import check_rates, with_updates

# A few roundings of a 16-bit loss, and far more than backends differ by in a wider one.
_SAME_LOSS = {2: 2e-2, 4: 1e-3, 8: 1e-3}


@typechecked
def train(
    model: ModelLike,
    data: Mapping[str, Any] | PathLike | Iterable[Any],
    loss: str | Callable[..., Value] | None = None,
    *,
    of: str | None = None,
    wrt: Selection = None,
    optimizer: str = "adamw",
    lr: float = 1e-3,
    straight_through: bool = False,
    epochs: int = 1,
    batch_size: int = 32,
    seed: int = 0,
    backend: str = "cpu",
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: int = 100,
    progress: Callable[[int, int, float], object] | None = None,
    signature: Mapping[str, Any] | None = None,
    validation: float | Mapping[str, Any] | PathLike | Iterable[Any] | None = None,
    metrics: Metrics | None = None,
    patience: int | None = None,
    schedule: str = "constant",
    warmup: float = 0,
    clip: float | None = None,
    accumulate: int = 1,
    recompute: bool = False,
    lora: int | None = None,
    lora_alpha: float | None = None,
    lora_targets: str | Sequence[str] | None = None,
    swappable: bool = False,
    head: int | bool = False,
    pooling: str = "mean",
    tokenizer: Any = None,
    max_tokens: int | None = None,
    variant: str | None = None,
    **settings: Any,
) -> TrainingResult:
    """Fine-tunes a model. The arguments that `training_step` has too mean the same here.

    Args:
        model: A model, or an exported folder.
        data: Arrays by name, or an .npz file of them: the model's inputs and the loss's `target`.
            Or any iterable of such batches. Or texts, perhaps with their recordings, as a .jsonl
            file or a list of dicts.
        epochs: How many times to go through the data, counting those in the checkpoint.
        seed: Fixes the order of the samples, and the first values of new weights.
        checkpoint: A file that is written every `checkpoint_every` steps and whenever training
            ends, by Ctrl-C or SIGTERM too. If it exists, training resumes from it and reaches the
            same result.
        progress: Called after each step with its number, the total, and its loss.
        signature: What some inputs mean, as for `interchange.signature`. Samples lie along each
            input's batch axis.
        validation: More data, or the share of `data` to hold back. It is measured after each
            epoch, and the result has the weights with the least loss there.
        metrics: Functions of a batch's prediction and target, to measure beside that loss.
        patience: Stops after this many epochs without a lower validation loss.
        schedule: How the learning rate falls to 0: `linear`, `cosine`, or not at all, `constant`.
        warmup: The steps over which it first rises from 0, or below 1 their share of all.
        accumulate: The batches whose mean gradient makes one step.
        lora: Trains adapters of this rank alone. `lora_alpha`, `lora_targets` and `swappable` are
            as for `interchange.lora`.
        head: The size of a new output layer, or True to count the labels of the texts. `of` and
            `pooling` are then as for `with_head`.
        tokenizer: As for `generate`, or a repository; by default the one beside the model.
        max_tokens: Cuts longer texts.
        variant: Which files of a folder to take, as for `load_pipeline`.
    """
    check_integers(1, epochs=epochs, batch_size=batch_size, checkpoint_every=checkpoint_every)
    check_integers(1, accumulate=accumulate, patience=patience, lora=lora)
    check_integers(0, seed=seed)
    check_integers(2, max_tokens=max_tokens)
    check_rates(lr, clip)
    if validation is None and (patience or metrics):
        raise InputError("`patience` and `metrics` need `validation` (--validation).")
    if pooling != "mean" and not head:
        raise InputError("`pooling` is for a new `head` (--head).")
    rule, rates = make_optimizer(optimizer, settings), Schedule(lr, schedule, warmup)
    opened = partial(Session, backend=backend, threads=threads, options=lean_options(backend))

    subject, records = Subject(model, variant), read_records(data)
    subject.add_adapters(
        lora, alpha=lora_alpha, targets=lora_targets, seed=seed, swappable=swappable
    )
    if head:
        subject.add_head(head, records or (), of=of, pooling=pooling, seed=seed)
        of = None
    elif records:
        subject.find_labels(records)
    preparation: Preparation | None = None
    if records and records[0].audio is not None:
        if head or tokenizer is not None or max_tokens is not None or loss is not None:
            raise InputError(
                "For recordings, the folder decides the loss and the labels. Leave out `loss`, "
                "`head`, `tokenizer` and `max_tokens`."
            )
        preparation = speech = for_speech(pipeline := subject.pipeline(opened))
        loss, of = speech.loss, of or logits_of(pipeline.decoders[0])
    elif records:
        pipeline, codec = subject.for_text(tokenizer, opened)
        preparation = tokenizing = Tokenizing(pipeline, codec, subject.labels, max_tokens)
        loss, of = loss or tokenizing.loss, of or logits_of(pipeline.decoders[0])
    elif tokenizer is not None or max_tokens is not None:
        raise InputError("`tokenizer` and `max_tokens` are for texts, such as a .jsonl file.")

    objective = Objective(loss, of, wrt, straight_through, recompute)
    training = partial(opened, signature=signature)
    steps: Steps
    if accumulate == 1 and keeps_state_on_device(backend):
        whole = with_updates(objective.differentiated(subject.model), rule, optimizer, lr, clip)
        steps = WholeSteps(training(whole), subject.model)
    else:
        steps = InPlaceSteps(objective, subject.model, rule, clip, training)

    def source_of(given: Any, *, is_read_once: bool = False) -> Source:
        if texts := records if given is data else read_records(given):
            if preparation is None:
                raise InputError("The validation data are texts, and the training data are not.")
            return TextBatches(texts, preparation, batch_size, seed)
        if (arrays := read_arrays(given, steps.ports)) is None:
            return GivenBatches(given, steps.ports, is_read_once=is_read_once)
        return Batches(arrays, steps.ports, steps.session.signature, batch_size, seed)

    source, validator = source_of(data, is_read_once=epochs == 1 and not rates.needs_total), None
    if isinstance(source, Batches):
        source.check_axes(steps.loss)
    share = validation if isinstance(validation, int | float) else None
    if validation is not None:
        held_back = source_of(validation) if share is None else source.split(share)
        session = opened(objective.for_validation(subject.model, steps.weights))
        validator = Validator(session, held_back, loss, metrics or {})

    # Counted before resuming, or a checkpoint's overflow would pass for the model's own.
    finite = {name: np.isfinite(x).sum() for name, x in steps.on_host(steps.weights).items()}
    reached = Checkpoint({}, {}, [])
    if checkpoint is not None:
        run = {"loss": [getattr(loss, "__name__", loss), of], "optimizer": optimizer, "lr": lr}
        # Older checkpoints lack these settings, so each is recorded only where it is used.
        newer = {
            "straight_through": straight_through,
            "validation": validator and (share or held_back.identity() or True),
            "schedule": rates.needs_total and [schedule, epochs],
            "warmup": warmup,
            "clip": clip,
            "accumulate": accumulate > 1 and accumulate,
        }
        run |= {"batch_size": batch_size, "seed": seed, "data": source.identity(), **settings}
        run |= {"model": fingerprint(subject.model)} | {k: v for k, v in newer.items() if v}
        reached = _resumed(checkpoint, run, steps, source, accumulate, is_vague=callable(loss))
    stopping, saving = (validator, patience), (checkpoint, checkpoint_every)
    loop = Loop(steps, source, rates, epochs, accumulate, *stopping, *saving, progress, reached)
    loop.run()

    weights = reached.best or steps.on_host(steps.weights)
    if broken := [n for n, x in weights.items() if np.isfinite(x).sum() < finite[n]]:
        hint = remedy(steps)
        raise ExecutionError(f"The last step left NaN or infinity in {listing(broken)}. {hint}")
    steps.state.clear()
    trained, parts = subject.trained(weights)
    history = (reached.losses, loop.per_epoch or len(reached.losses), reached.validation)
    return TrainingResult(trained, *history, loop.best_epoch, subject.labels, subject.folder, parts)


def _resumed(
    path: PathLike,
    run: dict[str, Any],
    steps: Steps,
    source: Source,
    accumulate: int,
    *,
    is_vague: bool,
) -> Checkpoint:
    """What a run has reached, which `steps` then go on from."""
    check_writable(path)
    run["weights"] = digest(steps.on_host(steps.weights).items())
    if not Path(path).exists():
        return Checkpoint(run, {}, [])
    saved = Checkpoint(run, steps.state, []).restored(path)
    # Neither an old file nor the name of a function says all that the loss depends on.
    is_repeatable = run["data"] and not any(map(is_random, all_nodes(steps.session.model)))
    if (is_vague or "model" not in saved.run) and is_repeatable and saved.losses:
        first = [steps.loss(batch) for batch in islice(source.epoch(0), accumulate)]
        loss = float(np.mean(first))
        if not math.isclose(loss, saved.losses[0], rel_tol=_SAME_LOSS[first[0].itemsize]):
            raise InputError(
                f"{path} belongs to a run with another model or loss: its first step had a loss of "
                f"{saved.losses[0]:.6g}, not {loss:.6g}. Use the same, or choose another "
                "checkpoint file."
            )
    steps.state.update(saved.state)
    return replace(saved, run=run, state={})
