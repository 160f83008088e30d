"""Explaining from the traceback alone."""

import inspect

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from anftrace import format_text
from anftrace.integrations.explainer import explain_afterwards


def report_of(function):
    with pytest.raises(Exception) as caught:
        function()
    return explain_afterwards(caught.value)


def fault_in(function, lines_up=0):
    """The diagnostic, which must point at the end of the function, and its operands' types."""
    (fault,) = report_of(function).diagnostics
    lines, first = inspect.getsourcelines(function)
    assert fault.node.location.line == first + len(lines) - 1 - lines_up
    assert any("nothing was recorded" in note for note in fault.notes)
    return fault, {operand.name: str(operand.value) for operand in fault.operands}


class Joins(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(6)

    def forward(self, batch, mode, *, step):
        print("in forward")
        x = self.norm(batch["x"])
        return torch.cat([x, x[:, ::step]]) if mode == "join" else x


def test_a_module_is_run_again_with_its_own_arguments_and_left_as_it_was(capsys):
    model = Joins()
    report = report_of(lambda: model({"x": torch.ones(2, 6)}, "join", step=2))
    (fault,) = report.diagnostics
    assert fault.code.startswith("shape.") and {origin.size for origin in fault.origins} == {6, 3}
    assert "where its arguments came from" in fault.notes[-1]
    assert model.norm.num_batches_tracked == 1 and capsys.readouterr().out == "in forward\n"


def test_an_inner_module_is_tried_where_the_outer_one_depends_on_data():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(5, 1)

        def forward(self, x):
            return self.head(x) if x.sum() > 0 else x

    (fault,) = report_of(lambda: Gated()(torch.ones(2, 6))).diagnostics
    assert {origin.size for origin in fault.origins} == {6, 5}


def test_a_later_fault_that_only_the_second_run_reaches_is_not_blamed():
    class Draws(nn.Module):
        def forward(self, odds):
            return torch.multinomial(odds, 1).float()

    with pytest.raises(RuntimeError) as caught:
        nn.Sequential(Draws(), nn.Linear(9, 1))(-torch.ones(2, 3))
    (fault,) = explain_afterwards(caught.value).diagnostics
    assert "multinomial" in fault.node.location.text
    assert any("did not fail in the same way" in note for note in fault.notes)


def test_a_fault_among_pytorchs_own_layers_is_at_the_users_call():
    model = nn.Sequential(nn.Embedding(4, 3), nn.Linear(9, 1))

    def step():
        model(torch.tensor([7]))

    fault, tensors = fault_in(step)
    assert "row 7" in fault.message and tensors["0.weight"] == "f32[4,3]"


def test_a_loss():
    def step():
        scores, labels, _unused = torch.ones(2, 3), torch.tensor([0, 3]), torch.ones(9)
        nn.functional.cross_entropy(scores, labels)

    assert fault_in(step)[1] == {"scores": "f32[2,3]", "labels": "i64[2]"}


def test_backward():
    def step():
        loss = torch.ones(2, requires_grad=True).exp().add_(1).sum()
        loss.backward()

    fault, tensors = fault_in(step)
    assert tensors == {"loss": "f32[]"} and any("forward line" in note for note in fault.notes)


def test_a_loader_shows_the_odd_sample_and_not_the_batch_before():
    def step():
        samples = [torch.ones(3)] * 6 + [torch.ones(4), torch.ones(3)]
        for x in DataLoader(samples, batch_size=4):
            x.sum()

    tensors = fault_in(step, lines_up=1)[1]
    assert tensors == {"samples[0]": "f32[3]", "samples[6]": "f32[4]"}


def test_a_worker_keeps_its_samples():
    def step():
        loader = DataLoader([torch.ones(3), torch.ones(4)], batch_size=2, num_workers=1)
        list(loader)

    fault, _ = fault_in(step)
    assert "[4] at entry 1" in fault.message and "Traceback" not in fault.message
    assert "num_workers=0" in fault.notes[0]


def test_a_checkpoint_with_other_names_or_for_another_optimizer():
    def model():
        nn.Linear(3, 2).load_state_dict({})

    def optimizer():
        saved = torch.optim.SGD(nn.Linear(3, 2, bias=False).parameters()).state_dict()
        torch.optim.SGD(nn.Linear(3, 2).parameters()).load_state_dict(saved)

    assert "Missing key" in fault_in(model)[0].message
    assert "parameter group" in fault_in(optimizer)[0].message


def test_a_checkpoint_shows_only_what_differs():
    def step():
        nn.Linear(3, 2).load_state_dict(nn.Linear(4, 2).state_dict())

    assert fault_in(step)[1] == {"weight": "f32[2,3]", "state_dict['weight']": "f32[2,4]"}


def test_devices_are_named():
    def step():
        here, there = torch.ones(2), torch.ones(2, device="meta")
        torch.cat([here, there])

    assert list(fault_in(step)[1]) == ["here", "there (on meta)"]


def test_no_property_is_run():
    class Batch:
        x, reads = torch.ones(2), 0

        @property
        def y(self):
            Batch.reads += 1
            return torch.ones(3)

    def step():
        batch = Batch()
        batch.x + batch.y

    assert fault_in(step)[1] == {"batch.x": "f32[2]"} and Batch.reads == 1


def test_an_error_with_no_tensor_in_play_has_no_report():
    def step():
        _unused = torch.ones(2)
        int("seven")

    report = report_of(step)
    assert report.diagnostics == (), format_text(report)
