"""Checks that a model in pieces gives what onnxruntime gives on the whole series."""

import numpy as np
import onnx

import executor as ex
import interchange as ix
from tests.support.nodes import run_onnxruntime


def whole_run(model, feeds):
    proto = model if isinstance(model, onnx.ModelProto) else ix.to_proto(model)
    return dict(
        zip((y.name for y in proto.graph.output), run_onnxruntime(proto, feeds), strict=True)
    )


def in_windows(stream, feeds, window):
    """The joined results of a converted model's steps, and of its flush."""
    series, timed = stream.timing.series, stream.timing.outputs
    length = max(feeds[name].shape[axis] for name, axis in series.items())
    parts = [
        stream.step(
            feeds
            | {
                name: feeds[name].take(range(start, min(start + window, length)), axis)
                for name, axis in series.items()
            }
        )
        for start in range(0, length, window)
    ]
    parts.append(stream.flush())
    return {
        name: np.concatenate([part[name] for part in parts], timed[name].axis)
        if name in timed
        else last
        for name, last in parts[-1].items()
    }


def assert_streams(model, shape, lengths=(37, 48), strides=(1, 3), *, backend="cpu", **settings):
    """`shape` is that of the input `x`, with None for time. Returns the stream's timing."""
    converted = ix.make_streaming(model, **settings)
    onnx.checker.check_model(ix.to_proto(converted), full_check=True)
    stream = ex.Stream(ex.Session(converted, backend, threads=1))
    for length in lengths:
        sizes = [length if size is None else size for size in shape]
        feeds = {"x": np.random.default_rng(length).normal(size=sizes).astype(np.float32)}
        expected = whole_run(model, feeds)
        for count in strides:
            assert_equal_results(in_windows(stream, feeds, count * stream.timing.stride), expected)
    return stream.timing


def assert_equal_results(actual, expected):
    assert actual.keys() == expected.keys()
    for name, y in expected.items():
        assert actual[name].shape == y.shape, name
        scale = max(np.abs(y).max(initial=0), 1)
        np.testing.assert_allclose(actual[name], y, rtol=0, atol=2e-5 * scale, err_msg=name)
