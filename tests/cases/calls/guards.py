"""Tests of data that only guard an error. pytest would rewrite an `assert` in a file of tests."""

import torch


def asserts(x):
    assert not x.isnan().any(), f"bad values in {x.shape}"


def raises(x):
    if (x < 0).any() or x.max().item() > 9:
        message = "out of range"
        raise ValueError(message)


def raises_on_both(x):
    if x.min() < 0 and x.max() > 0:
        raise ValueError("mixed signs")


def returns_early(x):
    if torch.equal(x, x.abs()):
        return
    raise ValueError("negative")


GUARDS = [asserts, raises, raises_on_both, returns_early]
