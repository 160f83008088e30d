"""`anftrace shapes`."""

import csv
import io
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from expectations import ROOT

from anftrace import Report
from anftrace.cli import main

UNET = ROOT / "samples/unet.onnx"
HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'
NET = """
import torch
from torch import nn

class Shrink(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(n, 99), nn.Linear(99, n - 1))
    def forward(self, x):
        return self.steps(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 8), nn.Linear(8, 50)
        self.head.weight = self.embed.weight
        self.same = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)) for _ in range(12)))
        self.shrink = nn.Sequential(Shrink(8), Shrink(7))
        self.grow = nn.ModuleList([nn.Linear(6, 30), nn.Linear(30, 8)])
    def forward(self, ids):
        x = self.same(self.embed(ids))
        x = self.shrink(x)
        for layer in self.grow:
            x = layer(x)
        a, b = x.split([3, 5], dim=1)
        return self.head(torch.cat([a, b], 1))
"""


def beside(text, code):
    """The types beside the first line that holds this code."""
    found = re.search(re.escape(code) + r"(.*(?:\n +\| +\S.*)*)", text)
    return [line.strip(" |") for line in found[1].split("\n")]


def row(text, name):
    rows = (re.split(r"  +", line.strip()) for line in text.splitlines())
    return next(cells[1:] for cells in rows if cells[0] == name)


def outputs(path, **feeds):
    return onnxruntime.InferenceSession(str(path)).run(None, feeds)


def declared(graph):
    infos = [*graph.input, *graph.value_info, *graph.output]
    return {i.name: [d.dim_param or d.dim_value or None for d in i.type.tensor_type.shape.dim] for i in infos}


def test_version(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert (stop.value.code, capsys.readouterr().out) == (0, f"anftrace {version('anftrace')}\n")


def test_each_line_has_what_it_gave_each_time(run):
    Path("net.py").write_text(NET)
    status, out = run("shapes", "net.py:Net", "--input", "i64[B]")
    assert status == 0
    assert beside(out, "return self.steps(x)") == ["f32[B,7]", "f32[B,6]"]
    assert beside(out, "x = self.shrink(x)") == ["f32[B,6]"]
    assert beside(out, "x = layer(x)") == ["f32[B,30]", "f32[B,8]"]
    assert beside(out, "dim=1)") == ["f32[B,3], f32[B,5]"]
    assert "__init__" not in out


def test_modules_fold_and_count_as_pytorch_does(run):
    Path("net.py").write_text(NET)
    scope = {}
    exec(NET, scope)
    _, out = run("shapes", "net.py:Net", "--input", "i64[4]", "--by", "module")
    assert row(out, "Net") == [
        "i64[4]",
        "f32[4,50]",
        f"{sum(p.numel() for p in scope['Net']().parameters()):,}",
    ]
    assert row(out, "0..11 x 12") == ["f32[4,8]", "f32[4,8]", "88"]
    assert row(out, "head") == ["f32[4,8]", "f32[4,50]", "450"]


@pytest.mark.parametrize("target", [UNET, f"{ROOT}/samples/unet.py:UNet"])
def test_a_faulty_model_is_shown_as_far_as_it_got(run, monkeypatch, target):
    monkeypatch.chdir(ROOT)
    status, out = run("shapes", target, "--input", "[1,3,30,32]")
    assert status == 1
    assert beside(out, "self.down2(half)") == ["f32[1,16,7,8]"]
    assert beside(out, "dim=1)") == beside(out, "self.up2(quarter, half)") == ["<- error"]
    assert beside(out, "return self.head(x)") == [""]
    assert "error[shape.concat]" in out


def test_functions_and_no_source(run):
    command = "shapes", f"{ROOT}/samples/mlp.py:model", "--input=[B,3]", "--input=[3,4]", "--input=[5,4]"
    out = run(*command)[1]
    assert beside(out, "x @ w") == ["f32[B,4]", "f32[B,5]"]
    assert beside(out, "w2.T)") == ["f32[B,5]"]
    for flags in (["--by=line"], ["--by=module"], ["--by=node"], ["--format=csv"], ["--format=json"]):
        out = run(*command, *flags, "--no-source")[1]
        assert "x @ w" not in out and "np.tanh(" not in out and "B" in out


def test_json_holds_the_whole_graph_and_a_picture_its_graph(run):
    _, out = run("shapes", UNET, "--format", "json", "-o", "a.dot")
    assert len(Report.from_json(out).whole.members) == 34
    assert "Concat" in Path("a.dot").read_text()


def test_tflite(run):
    _, out = run("shapes", ROOT / "tests/cases/tflite/while_reshape.tflite", "--by", "node")
    assert row(out, "relu")[:2] == ["RELU", "f32[1,64]"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", 'a\x1b[2J\n",=1'])
def test_a_name_stays_text(run, name):
    model = onnx.parser.parse_model(HEADER + "g (float[N,2] x) => (float[N,2] y) { y = Relu(x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, "m.onnx")
    _, out = run("shapes", "m.onnx", "--format", "csv", "-o", "m.csv")
    header, _, relu = csv.reader(io.StringIO(out))
    assert header == ["name", "op", "scope", "file", "line", "output", "dtype", "shape"]
    assert relu[1:5] + relu[6:] == ["Relu", "", "", "", "f32", "[N,2]"]
    assert not any(re.search(r"(^|;)\s*[-=+@]", cell) for cell in relu)
    assert Path("m.csv").read_text() == out
    assert (out + run("shapes", "m.onnx")[1]).replace("\n", "").isprintable()


def test_the_typed_copy_agrees_with_the_runtime(run):
    assert run("shapes", UNET, "--input", "[2,3,8,12]", "-o", "typed.onnx")[0] == 0
    onnx.checker.check_model("typed.onnx", full_check=True)
    model = onnx.load("typed.onnx")
    names = [name for node in model.graph.node for name in node.output]
    shapes = declared(model.graph)
    del model.graph.value_info[:], model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, "all.onnx")
    x = np.ones((2, 3, 8, 12), np.float32)
    assert [list(array.shape) for array in outputs("all.onnx", x=x)] == [shapes[name] for name in names]
    assert run("shapes", UNET, "-o", "named.onnx")[0] == 0
    np.testing.assert_array_equal(outputs("named.onnx", x=x)[0], outputs("typed.onnx", x=x)[0])


@pytest.mark.parametrize("copy", ["a/typed.onnx", "typed.onnx"])
@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_keeps_working(run, copy, one_file):
    Path("a").mkdir()
    options = {"all_tensors_to_one_file": one_file, "location": "w.onnx", "size_threshold": 0}
    onnx.save(onnx.load(UNET), "a/m.onnx", save_as_external_data=True, **options)
    assert run("shapes", "a/m.onnx", "-o", copy)[0] == 0
    x = np.ones((1, 3, 8, 8), np.float32)
    np.testing.assert_array_equal(outputs(copy, x=x)[0], outputs(UNET, x=x)[0])
    assert Path(f"{copy}.data").exists() == (copy == "typed.onnx")
    for precious in ["a/m.onnx", "a/w.onnx"] if one_file else []:
        assert "won't write over" in run("shapes", "a/m.onnx", "-o", precious)[1]


def test_a_copy_without_source_quotes_none(run):
    run("shapes", UNET, "-o", "with.onnx")
    run("shapes", UNET, "-o", "without.onnx", "--no-source")
    assert b"self.grow(x)" in Path("with.onnx").read_bytes()
    assert b"self.grow(x)" not in Path("without.onnx").read_bytes()


def test_data_outside_the_models_folder_is_not_copied(run):
    Path("a").mkdir()
    Path("other.bin").write_bytes(bytes(4096))
    model = onnx.load(UNET)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../other.bin")
    Path("a/m.onnx").write_bytes(model.SerializeToString())
    status, said = run("shapes", "a/m.onnx", "-o", "typed.onnx")
    assert status == 2 and "outside the model's folder" in said
    assert list(Path().glob("typed*")) == []


def test_a_loops_body_declares_what_holds_in_every_pass(run):
    Path("m.onnxtxt").write_text(
        HEADER
        + """g (float[2,3] x, int64 n) => (float[?,?] y) {
          y = Loop(n, "", x) <body = b (int64 i, bool c, float[?,?] v) => (bool d, float[?,?] w) {
            d = Identity(c)
            r = Relu(x)
            w = Concat<axis = 0>(v, r)
          }>
        }"""
    )
    assert run("shapes", "m.onnxtxt", "-o", "typed.onnx")[0] == 0
    body = declared(onnx.load("typed.onnx").graph.node[0].attribute[0].g)
    assert (body["r"], body["w"]) == ([2, 3], [None, 3])
    assert outputs("typed.onnx", x=np.ones((2, 3), np.float32), n=np.array(3))[0].shape == (8, 3)


def test_a_loop_over_an_optional_keeps_its_kinds(run):
    Path("m.onnxtxt").write_text(
        HEADER
        + """g (optional(seq(float[2])) x, int64 n) => (seq(float[2]) y) {
          y = Loop(n, "", x)
          <body = b (int64 i, bool c, optional(seq(float[2])) v) => (bool d, seq(float[2]) w) {
            d = Identity(c)
            w = OptionalGetElement(v)
          }>
        }"""
    )
    assert run("shapes", "m.onnxtxt", "-o", "typed.onnx")[0] == 0
    assert onnxruntime.InferenceSession("typed.onnx").get_outputs()[0].type == "seq(tensor(float))"


def test_what_cannot_be_given_is_refused(run):
    assert "table of nodes" in run("shapes", UNET, "--by", "line", "--format", "csv")[1]
    assert "only an ONNX model" in run("shapes", f"{ROOT}/samples/mlp.py:model", "-o", "m.onnx")[1]


def test_a_text_file_holds_what_is_printed(run):
    _, printed = run("shapes", ROOT / "samples/unet.onnx", "--by", "module", "-o", "shapes.txt")
    assert Path("shapes.txt").read_text() == printed
