"""Everyday code and its slips, with a real call as the judge of verdicts and help."""

import pytest
import torch
from expectations import only_fault
from torch import nn
from torch.nn import functional

import anftrace
from anftrace.engines.torch import check


@pytest.mark.parametrize(
    "slip",
    ["x @ [4, 5]", "x.reshap(-1)", "torch.cat(x, x)", "x(1)", "x + None", "x.view(x)", "[1] + x", "round(x)"],
)
def test_a_misused_tensor_is_an_error(slip):
    model = eval(f"lambda x: {slip}", {"torch": torch})
    with pytest.raises((TypeError, AttributeError)):
        model(torch.ones(3, 2))
    report = check(model, ["[3,2]"])
    assert report.verdict == "error"
    assert "FakeTensor" not in anftrace.format_text(report)


def test_what_only_a_fake_tensor_lacks_is_no_error():
    def exact(x):
        if type(x) is not torch.Tensor:
            raise TypeError(f"not a plain tensor: {type(x)}")

    example = torch.ones(3)
    example.scale = 2
    for model in (exact, lambda x: x * x.scale):
        model(example)
        report = check(model, [example])
        assert report.verdict == "undecided"
        assert "FakeTensor" not in anftrace.format_text(report)


@pytest.mark.parametrize(
    ("options", "ends"),
    [
        ({"kdim": 7, "vdim": 6, "batch_first": True}, {("y", 2), ("attend.k_proj_weight", 1)}),
        ({"kdim": 6, "vdim": 7, "batch_first": True}, {("y", 2), ("attend.v_proj_weight", 1)}),
        ({"kdim": 6, "vdim": 6}, {("x", 1), ("y", 1)}),
    ],
)
def test_attention_with_separate_weights(options, ends):
    attend = nn.MultiheadAttention(8, 2, **options)
    fault = only_fault(check(lambda x, y: attend(x, y, y), ["[2,5,8]", "[2,7,6]"]))
    assert fault.code == "shape.attention"
    assert {(origin.steps[-1].name, origin.steps[-1].index) for origin in fault.origins} == ends


def test_an_encoders_padding_mask_in_eval_mode():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    fault = only_fault(check(encoder, {"src": "[2,5,8]", "src_key_padding_mask": "bool[2,6]"}))
    assert "6 vs 5" in fault.message


def test_an_axis_past_the_rank_leads_to_the_squeeze():
    fault = only_fault(check(lambda x: x.squeeze().softmax(dim=1), ["[1,7]"]))
    assert "squeeze" in [step.op for step in fault.origins[0].steps]


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (lambda x, y: functional.cross_entropy(x, y), torch.int64),
        (lambda x, y: functional.embedding(y, x), torch.int64),
        (lambda x, y: x.T.masked_fill(y, 0), torch.bool),
    ],
)
def test_help_gives_the_dtype_that_an_input_needs(model, dtype):
    model(torch.ones(8, 3), torch.zeros(8, dtype=dtype))
    wanted = "bool" if dtype is torch.bool else "i64"
    assert only_fault(check(model, ["[8,3]", "[8]"])).help == f"passes with y={wanted}[8]"


def test_help_gets_past_a_branch_on_an_examples_values():
    def model(x):
        return (x / 100 if x.max() > 100 else x) @ torch.ones(4)

    assert only_fault(check(model, [torch.ones(2, 5)])).help.startswith("passes with x=f32[2,4]")


def test_a_layer_that_is_skipped_by_chance():
    def model(x, rate):
        return x if torch.rand([]) < rate else x @ torch.ones(3)

    assert check(model, ["[3]", 0.0]).verdict == "ok"
    assert check(model, ["[4]", 0.0]).verdict == "error"
    assert "eval mode" in check(model, ["[3]", 0.1]).diagnostics[0].help
    assert check(lambda x: x if torch.rand([]).sub_(0.5) < 0 else -x, ["[3]"]).verdict == "undecided"


@pytest.mark.parametrize(("spec", "verdict"), [(".3f", "ok"), ("d", "error")])
@pytest.mark.parametrize("read", [torch.sum, lambda x: x.sum().item()])
def test_a_loss_can_be_logged_without_its_value(read, spec, verdict):
    assert check(lambda x: format(read(x), spec), ["[3]"]).verdict == verdict


@pytest.mark.parametrize("model", [lambda x: {"task1": x}[f"task{x[0]}"], lambda x: float(f"{x[0]:.1f}")])
def test_text_that_is_read_back_needs_the_value(model):
    assert check(model, [torch.ones(3).long()]).verdict == "ok"
    assert check(model, ["i64[3]"]).verdict == "undecided"


@pytest.mark.parametrize(("batch", "verdict"), [(2, "ok"), (3, "error")])
def test_ctc_loss_on_specs(batch, verdict):
    def loss(scores, labels, frames, lengths):
        return functional.ctc_loss(scores, labels, frames, lengths)

    assert check(loss, ["[9,2,5]", "i64[2,3]", f"i64[{batch}]", "i64[2]"]).verdict == verdict


@pytest.mark.parametrize(("length", "verdict"), [(3, "ok"), (4, "error")])
def test_ctc_loss_in_training_uses_the_examples_lengths(length, verdict):
    def loss(scores, labels, lengths):
        return functional.ctc_loss(functional.dropout(scores), labels, torch.full((2,), 9), lengths)

    assert check(loss, ["[9,2,5]", torch.ones(2, 3).long(), torch.full((2,), length)]).verdict == verdict


def test_packing_by_unknown_lengths_is_no_error():
    rnn = nn.LSTM(4, 6)

    def model(x, lengths):
        return rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))

    model(torch.ones(5, 2, 4), torch.tensor([3, 5]))
    assert check(model, ["[5,2,4]", "i64[2]"]).verdict in ("ok", "undecided")


def test_a_private_batch_norm_that_takes_long_statistics_is_no_error():
    def model(x, ones, variance):
        return torch.ops.aten._batch_norm_with_update(x, ones, ones, ones.clone(), variance, 0.1, 1e-5)

    examples = [torch.rand(3, 2, 4), torch.ones(2), torch.ones(3)]
    model(*examples)
    assert check(model, examples).verdict == "undecided"
