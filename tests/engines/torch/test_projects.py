"""Packages, factories, arguments and nested inputs, and what a check leaves behind."""

import collections
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from anftrace import InputError
from anftrace.cli import main
from anftrace.engines.torch import check

IMAGE = "--input batch.image=[2,3,32,32]"


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        ("nets/classifier.py:build --input batch.image=[2,3,34,34]", 0, "f32[2,10]"),
        (f"nets.classifier:build {IMAGE}", 1, "classifier.py:10"),
        (f"nets.classifier:Classifier --arg channels=2 {IMAGE}", 1, "450 vs 512"),
        (f"nets.classifier:Classifier {IMAGE}", 2, "--arg channels="),
        (f"nets.classifier:build --arg depth=2 {IMAGE}", 2, "`depth`"),
        ("nets/classifier.py:build --strict", 2, "--input 'batch="),
        ("nets/classifier.py:build --input batch.mask=[2]", 2, "--input 'batch.image="),
        ("nets.blocks:stem --input [2,3,8,8]", 2, "--arg channels="),
    ],
)
def test_a_project(words, status, shown, monkeypatch, capsys):
    monkeypatch.chdir(Path(__file__).parents[2] / "cases" / "project")
    path = list(sys.path)
    assert main(["check", *words.split()]) == status
    assert shown in "".join(capsys.readouterr())
    assert sys.path == path
    assert "nets" not in sys.modules


def test_a_file_that_imports_torch_through_another(tmp_path):
    (tmp_path / "parts.py").write_text("from torch.nn import Linear\n")
    (tmp_path / "net.py").write_text("from parts import Linear\nmodel = Linear(3, 2)\n")
    assert main(["check", f"{tmp_path}/net.py:model", "--input", "[2,3]"]) == 0


TRAINED = """
from __future__ import annotations
import dataclasses, torch

@dataclasses.dataclass
class Config:
    width: int = 8
    classes: int = 3

class Typed(torch.nn.Module):
    def __init__(self, config: Config | None = None):
        super().__init__()
        self.fc = torch.nn.Linear(config.width, config.classes)

    def forward(self, *args, **kwargs):  # as Lightning has it
        return super().forward(*args, **kwargs)

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self.fc(batch[0]), batch[1])

def untyped(config):
    return torch.nn.Linear(config.width, config["classes"])
"""
STEP = "Typed.training_step --arg batch_idx=0 --input batch.0=[2,4] --input batch.1=i64[2]"


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        (f"{STEP} --arg config.width=4", 0, "-> f32[]"),
        (f"{STEP} --arg config.width=5", 1, "4 vs 5"),
        (f"{STEP} --arg config.depth=5", 2, "'depth'"),
        ("Typed --arg config.width=4 --input x=[2,4]", 2, "`Typed.training_step`"),
        ("untyped --arg config.width=4 --arg config.classes=7 --input [2,4]", 0, "f32[2,7]"),
        ("untyped --arg config.classes=7 --input [2,4]", 2, "no --arg sets `width`"),
    ],
)
def test_methods_and_configs(words, status, shown, tmp_path, capsys):
    (tmp_path / "net.py").write_text(TRAINED)
    assert main(["check", *f"{tmp_path}/net.py:{words}".split()]) == status
    assert shown in "".join(capsys.readouterr())


def test_a_factory_is_told_by_its_result():
    assert check(lambda width=3: nn.Linear(width, 2), ["[2,4]"]).verdict == "error"
    assert check(lambda width=3: nn.Linear(width, 2), ["[2,4]"], args={"width": 4}).verdict == "ok"
    with pytest.raises(InputError, match="--input"):
        check(lambda: nn.Linear(3, 2))


@pytest.mark.parametrize(
    "inputs",
    [["pair.0=[2,3]", "pair[1]=[4,5]"], [("[2,3]", "[4,5]")], [(torch.ones(2, 3), torch.ones(4, 5))]],
)
def test_help_reaches_inside_a_tuple(inputs):
    assert "passes with pair[" in check(lambda pair: pair[0] @ pair[1], inputs).diagnostics[0].help


def test_a_list_is_a_shape_or_data():
    x = torch.zeros(2, 3)
    assert check(lambda x, sizes: x.view(sizes), [x, [3, 2]]).verdict == "ok"
    assert check(lambda x, sizes: x.view(sizes), [x, [-1, 2]]).verdict == "ok"
    assert check(lambda x, sizes: x.view(sizes), [x], args={"sizes": [4, 2]}).verdict == "error"
    assert check(lambda x, y: x @ y, [x, [3, 5]]).verdict == "ok"
    assert check(lambda x, y: x @ y, [x, [4, 5]]).diagnostics[0].code == "shape.matmul"


def test_an_example_keeps_its_strides():
    x = torch.zeros(2, 3, 5, 5).to(memory_format=torch.channels_last)
    assert check(lambda x: x.permute(0, 2, 3, 1).view(2, -1), [x]).verdict == "ok"
    assert check(lambda x: x.view(2, -1), [x]).verdict == "error"


@pytest.mark.parametrize(("spec", "verdict"), [("[2,3]", "ok"), ("[2,4]", "error")])
def test_the_model_and_the_random_states_come_back(spec, verdict):
    class Slotted:
        __slots__ = ("last",)

    class Net(nn.Linear):
        calls = 0

        def forward(self, x):
            Net.calls += 1
            self.recent.append(x)
            self.slotted.last = x
            torch.manual_seed(random.randrange(99) + np.random.randint(99) + int(self.rng.integers(99)))
            return super().forward(x)

    net = Net(3, 2)
    net.recent, net.slotted, net.rng = collections.deque([1], 1), Slotted(), np.random.default_rng(0)

    def states():
        ours = random.getstate(), torch.get_rng_state().tolist(), net.rng.bit_generator.state
        return ours, np.random.get_state()[1].tolist(), np.random.get_state()[2]

    before = states()
    assert check(net, [spec]).verdict == verdict
    assert states() == before
    assert (list(net.recent), hasattr(net.slotted, "last"), Net.calls) == ([1], False, 0)
