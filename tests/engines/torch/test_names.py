import re

import torch

from anftrace.engines.torch import check, snapshot
from anftrace.render.listing import format_listing


class Halves(torch.nn.Module):
    def forward(self, x):
        y = x + 1 + 2
        return torch.cat((y + y).split([2, 4], dim=1)) if x.shape[1] == 6 else torch.cat(y.chunk(2))


class Sums(torch.nn.Module):
    def forward(self, x):
        return (x + 1) + (x.T + 1)


class Reassigns(torch.nn.Module):
    def forward(self, x):
        x = x.relu()
        return x @ x


def test_a_variable_does_not_pass_for_the_parameter_of_its_name():
    assert "= matmul(relu, relu)" in format_listing(check(Reassigns(), torch.ones(2, 3)))


def test_a_listing_defines_each_name_once():
    listing = format_listing(snapshot(Halves(), torch.ones(2, 4)))
    defined = re.findall(r"^ +(\S+): .* = ", listing, re.MULTILINE)
    assert defined == ["add", "add_2", "chunk", "cat"]
    assert "= add(add)" in listing and "= cat(chunk[0], chunk[1])" in listing


def test_the_halves_of_a_split_differ():
    report = check(Halves(), torch.ones(2, 6))
    assert [operand.name for operand in report.diagnostics[0].operands] == ["split[0]", "split[1]"]
    assert "= cat(split[0], split[1])" in format_listing(report)


def test_the_text_and_the_listing_agree():
    report = check(Sums(), torch.ones(2, 3))
    assert [operand.name for operand in report.diagnostics[0].operands] == ["add_2", "add_3"]
    assert "add_3: f32[3,2] = add(" in format_listing(report)
    assert "= add(add_2, add_3)" in format_listing(report)
