"""Idioms of real models. The verdict is judged by a real run."""

import functools
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from expectations import only_fault
from torch import nn
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint

import anftrace
from anftrace.engines import torch as engine

ones = torch.ones
head, positions, gru, cell = nn.Linear(4, 3), nn.Embedding(4, 8), nn.GRU(4, 6), nn.LSTMCell(4, 6)
attention, transformer = nn.MultiheadAttention(8, 2), nn.Transformer(8, 2, 1, 1, 8, batch_first=True)
normed = parametrizations.weight_norm(nn.Linear(4, 2))


def packed(x):
    return rnn.pad_packed_sequence(gru(rnn.pack_padded_sequence(x, [2, 3], enforce_sorted=False))[0])[0]


def causal(x):
    return transformer(x, x, tgt_mask=nn.Transformer.generate_square_subsequent_mask(x.size(1)))


def positioned(x):
    return x + positions(torch.arange(x.size(1)))


def penalty(x):
    [grad] = torch.autograd.grad(head(x.requires_grad_()).relu_().sum(), x, create_graph=True)
    grad.norm().backward()


def overwritten(x):
    y = head(x)
    x += 1
    y.sum().backward()


HEALTHY = {
    "gradient penalty": (penalty, ones(2, 5, 4)),
    "backward from a vector": (lambda x: head(x).sum().backward(), ones(4)),
    "checkpoint": (lambda x: checkpoint(head, x, use_reentrant=False).sum().backward(), ones(2, 5, 4)),
    "vmap": (lambda x: torch.vmap(head)(x), ones(2, 4)),
    "grad": (lambda x: torch.func.grad(lambda t: head(t).sum())(x), ones(2, 4)),
    "numpy": (lambda x: x + torch.from_numpy(np.ones(4)), ones(4)),
    "distribution": (lambda x: torch.distributions.Normal(x, x).rsample(), ones(4)),
    "cumulative average": (nn.BatchNorm1d(4, momentum=None), ones(2, 4)),
    "causal mask": (causal, ones(2, 5, 8)),
    "packed": (packed, ones(3, 2, 4)),
    "positions": (positioned, ones(2, 4, 8)),
    "nested check": (lambda x: (engine.check(head, ["[2,5]"]), head(x)), ones(2, 4)),
}
FAULTY = {
    "overwritten input": (overwritten, [ones(2, 4)], []),
    "positions": (positioned, [ones(2, 6, 8)], ["positions.weight"]),
    "packed": (packed, [ones(3, 2, 5)], ["x", "gru.weight_ih_l0"]),
    "cell": (lambda x, h: cell(x, (h, h)), [ones(2, 4), ones(3, 6)], ["x", "h"]),
    "after a cell": (lambda x: head(cell(x)[0]), [ones(2, 4)], ["cell.weight_hh", "head.weight"]),
    "padding mask": (lambda x, m: attention(x, x, x, m), [ones(2, 5, 8), ones(2, 5)], ["m", "x"]),
    "mask": (lambda x, m: attention(x, x, x, attn_mask=m), [ones(2, 5, 8), ones(5, 5)], ["m", "x"]),
    "class weights": (
        lambda x, y, w: F.cross_entropy(x, y, w),
        [ones(2, 5), ones(2).long(), ones(4)],
        ["x", "w"],
    ),
    "gather": (lambda x, i: x.gather(1, i), [ones(2, 3), ones(4, 1).long()], ["i", "x"]),
    "one hot": (lambda i: head(F.one_hot(i, 5).float()), [ones(2).long()], ["one_hot", "head.weight"]),
    "weight norm": (normed, [ones(2, 3)], ["input", "parametrizations.weight.original1"]),
    "dict": (lambda d: d["a"] @ d["b"], [{"a": ones(2, 3), "b": ones(4, 2)}], ["d.a", "d.b"]),
    "object": (lambda b: b.x @ head.weight, [types.SimpleNamespace(x=ones(2, 4))], ["b.x", "head.weight"]),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_runs_is_ok(name):
    function, x = HEALTHY[name]
    function(x)
    report = engine.check(function, [x])
    assert report.verdict == "ok", anftrace.format_text(report)


@pytest.mark.parametrize("name", FAULTY)
def test_what_fails_is_followed_to_its_causes(name):
    function, inputs, causes = FAULTY[name]
    with pytest.raises((RuntimeError, IndexError, AssertionError)):
        function(*inputs)
    fault = only_fault(engine.check(function, inputs))
    assert [origin.steps[-1].name for origin in fault.origins] == causes


@pytest.mark.parametrize(
    "write", [lambda k, x: k.add_(x), lambda k, x: k[:1].copy_(x[:1]), lambda k, x: k.data.copy_(x)]
)
def test_a_constant_that_data_is_written_into_is_unknown(write):
    def function(x):
        k = torch.zeros(2)
        write(k, x)
        return x if k.sum() > 0 else x @ ones(9)

    assert engine.check(function, ["[2]"]).verdict == "undecided"


TABLES, LATEST = {}, None


@functools.lru_cache
def table(size):
    return torch.arange(size)


def caching(x):
    global LATEST
    LATEST = x + table(3) + TABLES.setdefault(3, ones(3))


def test_caches_keep_no_fake_tensor():
    assert engine.check(caching, ["[3]"]).verdict == "ok"
    assert (TABLES, LATEST, type(table(3))) == ({}, None, torch.Tensor)


def test_tied_weights_go_by_their_first_name():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Flatten(), nn.Linear(4, 5))
    model[2].weight = model[0].weight
    assert only_fault(engine.check(model, ["i64[2,3]"])).origins[1].steps[-1].name == "0.weight"


def test_pytorchs_plumbing_is_not_shown():
    text = anftrace.format_text(engine.check(nn.Sequential(nn.BatchNorm1d(6)), ["[2,3]"]))
    assert "F.batch_norm(" in text and "handle_torch_function" not in text and "hook(" not in text
