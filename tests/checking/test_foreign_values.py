"""`Value` takes the dtypes and sizes of other libraries."""

import decimal

import numpy as np
import pytest
import torch

from anftrace import Value


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *((dtype, "f32") for dtype in (np.float32, np.dtype("f4"), np.dtype(">f4"), torch.float32)),
        (np.bool_, "bool"),
        (np.dtype("U3"), "str"),
        (np.int64, "i64"),
        (float, "f64"),
    ],
)
def test_dtypes_of_libraries(dtype, name):
    assert Value(dtype, [2]) == Value(name, [2])


@pytest.mark.parametrize("size", [np.uint8(3), np.array(3), torch.tensor(3), 3.0, decimal.Decimal(3)])
def test_sizes_that_are_like_integers(size):
    [held] = Value("f32", [size]).shape
    assert (type(held), held) == (int, 3)


def test_a_fraction_is_no_size():
    with pytest.raises(TypeError):
        Value("f32", [2.5])
