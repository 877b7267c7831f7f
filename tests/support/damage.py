"""Damaged copies of good files, each of which must give a result or an `ix.Error`.

For a longer search than the suite's: python -m tests.support.damage FIRST_SEED LAST_SEED
"""

import gzip
import io
import json
import re
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

import executor as ex
import interchange as ix
from executor.data.reading import read_feeds
from executor.summary import summarize
from tests.support.random_graphs import random_model
from tests.support.sample_models import identity, parse

_NUMBERS = (0, 1, -1, 2, 3, 7, 9, 16, 100, -100, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1)


def damage_bytes(data, rng):
    """Cuts, flips, drops, repeats or overwrites a few bytes."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        # Headers are short, and most of what can go wrong is in them.
        at = int(rng.integers(min(len(data), rng.choice([130, 10**9])) or 1))
        span = slice(at, at + int(rng.integers(1, 9)))
        match rng.integers(7):
            case 0:
                del data[at:]
            case 1:
                del data[span]
            case 2:
                data[at:at] = data[span]
            case 3:
                data[span] = rng.bytes(len(data[span]))
            case 4 if numbers := list(re.finditer(rb"\d+", data)):
                start, end = numbers[rng.integers(len(numbers))].span()
                data[start:end] = b"%d" % rng.choice(_NUMBERS)
            case _ if data:
                data[at] ^= 1 << int(rng.integers(8))
    return bytes(data)


def damage_field(model, rng):
    """Changes one field of a message, so that the file still parses."""
    fields = list(_fields(model))
    message, field = fields[rng.integers(len(fields))]
    names = [name for node in model.graph.node for name in (*node.output, node.op_type)]
    current = getattr(message, field.name)
    numeric = field.type not in (field.TYPE_STRING, field.TYPE_BYTES, field.TYPE_MESSAGE)
    new = int(rng.choice(_NUMBERS)) if numeric else str(rng.choice([*names, ""]))
    with suppress(ValueError, TypeError):  # Protobuf refuses what a field cannot hold.
        if rng.random() < 0.2:
            message.ClearField(field.name)
        elif field.type == field.TYPE_BYTES and not field.is_repeated:
            setattr(message, field.name, damage_bytes(current, rng))
        elif not field.is_repeated and field.type != field.TYPE_MESSAGE:
            setattr(message, field.name, new)
        elif field.is_repeated:
            at = int(rng.integers(len(current)))
            if rng.random() < 0.25:
                current.append(current[at])
            elif field.type == field.TYPE_MESSAGE or rng.random() < 0.25:
                del current[at]
            else:
                current[at] = new


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def try_damaged_model(seed, folder, *, thorough=False):
    """Puts a damaged model through everything. Returns how many of the steps gave a result."""
    rng = np.random.default_rng(seed)
    model, feeds = random_model(seed % 500, steps=5)
    if seed % 8 == 0:
        model = onnx.load(ix.example_path("tagger"))
        feeds = {"x": rng.normal(size=(2, 3, 8)), "lengths": [3, 2]}
    result = model.graph.output[0].name
    forms = [".onnx"] * 6 + [".onnx.gz", ".onnxtxt", ".json", ".textproto"]
    path = folder / f"model{rng.choice(forms)}"
    ix.save(model, path, external_data=bool(rng.random() < 0.2))
    if path.suffix == ".onnx" and rng.random() < 0.7:
        model = onnx.load(path, load_external_data=False)
        damage_field(model, rng)
        path.write_bytes(model.SerializeToString())
    else:
        path.write_bytes(damage_bytes(path.read_bytes(), rng))
    steps = [lambda: summarize(ix.load(path)), lambda: ix.save(path, folder / "copy.onnx")]
    steps.append(lambda: ix.grad(path, of=result, wrt=next(iter(feeds))))
    steps += [lambda b=b: ex.Session(path, b, threads=1).run(feeds) for b in ("reference", "cpu")]
    if thorough:
        steps += [
            lambda: ix.training_step(path, "mse", of=result),
            lambda: ix.expose_state(path),
            lambda: ex.Stream(ex.Session(path, "reference")).step(feeds),
            lambda: ex.compare(path, backends=[]),
            lambda: ex.check_gradients(path, result, next(iter(feeds)), feeds=feeds),
        ]
    with ix.set_limits(tensor_bytes=2**26, loop_trips=1000):
        return sum(map(_gives_result, steps))


def _gives_result(step):
    try:
        with ix.time_limit(10):
            step()
    except ix.Error:
        return False
    return True


def input_files(x):
    """The same float32 matrix in every input format."""
    buffers = {name: io.BytesIO() for name in ("npy", "npz", "deflated.npz")}
    np.save(buffers["npy"], x)
    np.savez(buffers["npz"], x=x)
    np.savez_compressed(buffers["deflated.npz"], x=x)
    header = json.dumps({"x": {"dtype": "F32", "shape": x.shape, "data_offsets": [0, x.nbytes]}})
    table = "\n".join(",".join(map(str, row)) for row in x)
    return {name: buffer.getvalue() for name, buffer in buffers.items()} | {
        "pb": onnx.numpy_helper.from_array(x, "x").SerializeToString(),
        "safetensors": len(header).to_bytes(8, "little") + header.encode() + x.tobytes(),
        "json": json.dumps({"x": x.tolist()}).encode(),
        "typed.json": json.dumps(
            {"dtype": "float32", "shape": x.shape, "values": x.tolist()}
        ).encode(),
        "csv": f"a,b,c\n{table}\n".encode(),
        "excel.csv": f"a,b,c\r\n{table}".replace(",", ";").replace(".", ",").encode("utf-16"),
        "csv.gz": gzip.compress(table.encode(), mtime=0),
    }


def input_sessions():
    models = [identity(f"{kind}[n,3]") for kind in ("float", "float16", "int32", "string")]
    models.append(parse("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }"))
    return [ex.Session(model, "reference") for model in models]


def try_damaged_input(seed, folder, sessions):
    """Feeds a damaged file to a model. Returns whether that gave a result."""
    rng = np.random.default_rng(seed)
    files = input_files(np.arange(6, dtype=np.float32).reshape(2, 3) * 1.5)
    suffix = rng.choice(list(files))
    path = folder / f"input.{suffix}"
    path.write_bytes(damage_bytes(files[suffix], rng))
    session = sessions[max(0, rng.integers(-2, len(sessions)))]
    argument = rng.choice(["x=", ""]) + str(path)
    return _gives_result(lambda: session.run(read_feeds([argument], session.inputs)))


def _search(first, last):
    sessions, faults = input_sessions(), 0
    for seed in range(first, last + 1):
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(seed, end="\r", flush=True)  # What is left on the screen after a crash.
                try_damaged_model(seed, Path(folder), thorough=True)
                for variant in range(10):
                    try_damaged_input(seed * 10 + variant, Path(folder), sessions)
            except Exception:
                faults += 1
                print(f"seed {seed}:", traceback.format_exc(limit=-4), flush=True)
    return faults


if __name__ == "__main__":
    sys.exit(_search(int(sys.argv[1]), int(sys.argv[2])) > 0)
