"""`onnxloom bench`. No test here depends on how fast anything is."""

import json

import interchange as ix
from executor.cli import main

QUICK = ["--seconds", "0.05"]


def test_two_models_are_timed_and_profiled_on_the_same_inputs(capsys):
    models = ["example:tagger"] * 2
    assert main(["bench", *models, "--size", "time=9", "--profile", "--json", *QUICK]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["inputs"]["x"] == "float32[3,9,8]"
    for result in document["results"]:
        assert 0 < result["median"] <= result["percentile_95"]
        assert min(result["runs"], result["load"], result["runs_per_second"]) > 0
        assert "LSTM" in [timing["operator"] for timing in result["profile"]["by_operator"]]
    assert len(document["results"]) == 2


def test_a_side_that_fails_is_named_while_the_other_is_timed(capsys):
    assert main(["bench", "example:tagger", "example:characters", *QUICK]) == 2
    printed = capsys.readouterr()
    assert "example:tagger" in printed.out
    assert "example:characters on cpu" in printed.err


def test_a_size_is_refused_where_no_input_is_derived(tmp_path, capsys):
    ix.save(ix.build({"y": -ix.input("x", "float32", ["n"])}), path := str(tmp_path / "m.onnx"))
    assert main(["bench", path, "-i", "x=1,2", "--size", "n=9", *QUICK]) == 2
    assert "--size is for inputs that are derived" in capsys.readouterr().err
