"""Each rule explains the shape that PyTorch really gives, and names the input axes that decide it."""

import json
import math
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import nn

from anftrace.engines import torch as engine

EXPRESSIONS = """
    x.relu() * 2; 1 - x; x.flatten(1); x.view(2, -1); x.permute(0, 2, 3, 1); x.transpose(1, 3); x.mT
    x.mean((2, 3), keepdim=True); x.max(1)[0]; x[:, 1:, None, ::2]; x[..., 0]; x.unsqueeze(1).squeeze(1)
    torch.cat([x, x], 2); torch.stack([x, x], -1); x.chunk(2, 2)[1]; x.split(3, 3)[0]; x.unbind(1)[0]
    x.softmax(1).half()
    x.repeat(1, 2, 1, 1); x[:, :1].expand(-1, 5, -1, -1); x.unflatten(1, (2, -1)); x @ x.mT; x.movedim(1, -1)
    torch.einsum("bchw,bcvw->bhv", x, x); F.pad(x, (1, 2)); F.interpolate(x, scale_factor=1.5)
    F.max_pool2d(x, 3, 2, 1, ceil_mode=True); F.avg_pool2d(x, 2); F.adaptive_avg_pool2d(x, (None, 2))
    F.conv2d(x, torch.ones(5, 4, 3, 3), stride=2); F.conv_transpose2d(x, torch.ones(4, 5, 3, 3), stride=2)
    F.pixel_shuffle(x, 2); F.group_norm(x, 2); F.scaled_dot_product_attention(x, x, x); x.topk(2, dim=1)[0]
    nn.GRU(4, 3)(x.flatten(2).mT)[0]; torch.where(x > 0, x, 0); x.masked_fill(x > 0, 1); x.narrow(1, 0, 2)
    x.tensor_split(2, 2)[1]; x.unfold(dimension=2, size=4, step=2); x.norm(dim=1); torch.fft.rfft(x, dim=2)
    torch.stft(x[0, 0].flatten(), 16, window=torch.ones(16), return_complex=True); x[[0, 1], :, :, [1, 2]]
    torch.cdist(x, x); x.diff(dim=2); F.glu(x, 2); F.grid_sample(x, x[..., :2], align_corners=True)
    x.rot90(1, (2, 3))
"""


@pytest.mark.parametrize("expression", [e.strip() for e in EXPRESSIONS.strip().replace("\n", ";").split(";")])
def test_an_axis_that_moves_with_the_input_names_it(expression):
    compute = eval(f"lambda x: {expression}", {"torch": torch, "F": F, "nn": nn})
    before, after = compute(torch.ones(2, 4, 8, 10)).shape, compute(torch.ones(2, 4, 12, 10)).shape
    for axis, (old, new) in enumerate(zip(before, after)):

        def probed(x, axis=axis):
            result = compute(x)
            return result.split([999], axis)

        steps = engine.snapshot(probed, ["[2,4,8,10]"]).diagnostics[0].origins[0].steps
        assert all(step.effect != "unknown" for step in steps)
        assert old == new or ("x", 2) in [(step.name, step.index) for step in steps]


def origin_of(function, *inputs):
    fault = engine.check(function, list(inputs)).diagnostics[0]
    return [(step.name, step.index) for step in fault.origins[0].steps if step.op == "input"]


@pytest.mark.parametrize(
    ("expression", "axes"),
    [
        ("x.view(x.shape[1], -1)", [1]),
        ("x.reshape(x.size(dim=-2), x.size(0), 6)", [1]),
        ("x.view(x.shape[1:-1] + (-1,))", [1]),
        ("torch.zeros(2 * x.size()[2] + 1, 3)", [2]),
        ("torch.ones(x.shape[::-1])", [2]),
        ("x.new_full((x.shape[1] * x.shape[2] // 2,), 1.5)", [1, 2]),
        ("torch.arange(20 - x.size(1))", [1]),
        ("torch.ones(1, 3).expand(x.size(1), -1)", [1]),
        ("x.view(6, 6, 2)", []),
        ("torch.zeros(int(x.shape[1] * 1.0))", [1]),
        ("torch.zeros(int((x.shape[2] + 3) ** 0.5))", [2]),
        ("torch.zeros(math.ceil(x.shape[1] / 4))", [1]),
        ("torch.zeros(math.prod(x.shape[1:]))", [1, 2]),
        ("torch.zeros(x.numel() // 2)", [0, 1, 2]),
        ("torch.zeros(len(x.mT[0]))", [2]),
        ("torch.ones(1, 3).repeat(x.shape[2], 1)", [2]),
        ("torch.hann_window(x.shape[2])", [2]),
        ("torch.randint(5, (x.shape[1], 6))", [1]),
        ("rearrange(x, 'b (h p) w -> (h b) p w', p=2)", [0, 1]),
    ],
)
def test_a_size_is_followed_through_python_integers_and_never_by_its_value(expression, axes):
    names = {"torch": torch, "math": math, "rearrange": rearrange}
    compute = eval(f"lambda x: ({expression}).split([999])", names)
    assert sorted(origin_of(compute, "[2,6,6]")) == [("x", axis) for axis in axes]
    assert not names.keys() & {"len", "int"}


def test_a_model_that_minds_the_type_of_a_size_gets_the_plain_runs_report():
    def particular(x):
        assert type(x.shape[0]) is int
        return x.view(x.shape[0], 3) @ x

    assert engine.check(particular, ["[2,3]"]).diagnostics[0].code == "shape.matmul"


def reached(function, *inputs):
    fault = engine.check(function, list(inputs)).diagnostics[0]
    steps = [step for origin in fault.origins for step in origin.steps]
    assert all(step.effect != "unknown" for step in steps)
    return {(s.name, s.facet if s.index is None else s.index) for s in steps if s.op in ("input", "weight")}


def guarded(x, y):
    if x.shape[0] == 2:
        y = y + 1
    if x.shape[1] != y.shape[0]:
        raise ValueError("they differ")


def asserted(x, y):
    assert x.shape[1:] == y.shape[1:]


def unrelated(x, y):
    if x.shape[0] == y.shape[0]:
        return x
    if x.is_floating_point():
        raise ValueError("no floats")


@pytest.mark.parametrize(
    ("function", "x", "y", "ends"),
    [
        (lambda x, y: torch.cdist(x, y), "[5,3]", "[5,4]", {("x", 1), ("y", 1)}),
        (lambda x, y: torch.tensordot(x, y, 1), "[3,3]", "[4,4]", {("x", 1), ("y", 0)}),
        (lambda x, y: x[y], "[5,3]", "bool[4]", {("x", 0), ("y", 0)}),
        (lambda x, y: x[y > 0] @ x, "[5,3]", "[5]", {("x", 1), ("x", 0)}),
        (lambda x, y: F.cross_entropy(x, y), "[8,3]", "[8]", {("y", "dtype")}),
        (lambda x, y: F.cross_entropy(x, y), "[8,3]", "i32[8]", {("y", "dtype")}),
        (lambda x, y: x.masked_fill(y, 0), "[8,3]", "i64[8,3]", {("y", "dtype")}),
        (lambda x, y: x @ y, "f64[3,3]", "[3,3]", {("x", "dtype"), ("y", "dtype")}),
        (lambda x, y: F.linear(x, y).permute(0, 2, 1), "[2,3]", "[4,3]", {("x", "rank")}),
        (lambda x, y: F.linear(x, y).view(2, 17, -1, 8), "[2,17,16]", "[17,16]", {("y", 0)}),
        (guarded, "[2,3]", "[4]", {("x", 1), ("y", 0)}),
        (asserted, "[2,3,4]", "[5,3,6]", {("x", 2), ("y", 2)}),
        (unrelated, "[2]", "[3]", set()),
    ],
)
def test_blame_reaches_what_is_wrong_and_nothing_else(function, x, y, ends):
    assert reached(function, x, y) == ends


def test_pytorchs_own_operator_samples():
    """A seeded slice. `benchmarks/torch_origins.py` runs all of them."""
    # In a process of its own, since loading the samples changes PyTorch's global flags.
    script = "import json, operator_origins as o; print(json.dumps(o.measure(1, most_operators=150)))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    counts = defaultdict(Counter, {verdict: Counter(ops) for verdict, ops in json.loads(printed).items()})
    assert counts["followed"].total() > 0.93 * sum(count.total() for count in counts.values()) > 200
    # A convolution's origin leaves out the size of its kernel, which is the layer's own choice.
    assert [name for name in counts["wrong"] if "conv" not in name] == []
