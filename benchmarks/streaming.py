"""A whole-signal model as a stream, beside recomputing it and beside tract's pulsed form."""

from collections.abc import Iterator
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from benchmarks.harness import Figure, plain_session, race
from tests.support.published import model_feeds, model_path, vocoder_path

WINDOW, CHANNELS, LAYERS, RATE = 64, 32, 9, 16000
FIELD = 2 ** (LAYERS + 1) - 1


def measure(threads: int) -> Iterator[Figure]:
    yield from dilated_stack(threads)
    yield first_audio(threads)


def causal_stack() -> ir.Model:
    rng = np.random.default_rng(0)

    def weight(*shape: int) -> np.ndarray:
        return rng.normal(0, 0.1, shape).astype(np.float32)

    x = ix.conv1d(ix.input("x", "float32", [1, 1, "T"]), weight(CHANNELS, 1, 1))
    for dilation in (2**layer for layer in range(LAYERS)):
        kernel, bias = weight(CHANNELS, CHANNELS, 3), weight(CHANNELS)
        x = x + ix.op.conv(x, kernel, bias, dilations=[dilation], pads=[2 * dilation, 0]).tanh()
    return ix.build({"y": ix.conv1d(x, weight(1, CHANNELS, 1))})


def dilated_stack(threads: int) -> Iterator[Figure]:
    import tract

    model = causal_stack()
    stream = ex.Stream(ex.Session(model, threads=threads))
    whole = plain_session(ix.to_proto(model).SerializeToString(), threads)
    with TemporaryDirectory() as folder:
        ix.save(model, path := Path(folder, "stack.onnx"))
        pulsed = tract.onnx().load(str(path)).into_model()
    pulsed.transform(tract.Pulse(WINDOW, symbol="T"))
    state = pulsed.into_runnable().spawn_state()
    field = np.random.default_rng(1).normal(size=(1, 1, FIELD - 1 + WINDOW)).astype(np.float32)
    feeds = {"x": field[..., :WINDOW].copy()}
    np.testing.assert_allclose(
        stream.step(feeds)["y"], state.run([feeds["x"]])[0].to_numpy(), atol=1e-4
    )
    steps = (
        lambda: stream.step(feeds),
        lambda: whole.run(None, {"x": field}),
        lambda: state.run([feeds["x"]]),
    )
    times = race(*steps, calls=200)
    name = f"Dilated stack, field {FIELD:,}, a step of {WINDOW}"
    yield Figure(name, times[0], "recomputing the field", times[1], 0.2)
    yield Figure(name, times[0], "tract, pulsed", times[2], 1)

    late, second = copy(stream), {"x": np.tile(field[..., :1000], RATE // 1000)}
    for _ in range(3600):
        late.step(second)
    times = race(lambda: late.step(feeds), lambda: stream.step(feeds), calls=200)
    yield Figure("The same step after an hour at 16 kHz", times[0], "at the start", times[1], 1.1)


def first_audio(threads: int) -> Figure:
    session = ex.Session(vocoder_path(), threads=threads)
    name, stream = session.inputs[0].name, ex.Stream(session)
    frames = ex.Session(model_path("piper")).run(model_feeds("piper", phonemes=200), [name])[name]

    def until_audio() -> None:
        stream.reset()
        steps = (
            stream.step({name: frames[..., at : at + 8]}) for at in range(0, frames.shape[2], 8)
        )
        next(step for step in steps if step["output"].size)

    times = race(until_audio, lambda: session.run({name: frames}))
    seconds = session.run({name: frames})["output"].size / 22050
    return Figure(
        f"Piper's vocoder, {seconds:.1f} s of speech: first audio",
        times[0],
        "the whole run",
        times[1],
    )
