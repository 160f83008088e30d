import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anftrace import Value

dims = st.none() | st.integers(0, 2**63 - 1) | st.sampled_from(["N", "2*N + 1", "max(a, b)", "批"])
tensors = st.builds(Value, st.sampled_from(["f32", "bool", "?"]), st.none() | st.lists(dims, max_size=4))
opaques = st.sampled_from(["<function f>", "array(float64, 2d, C)", "(i64) -> (i64)", "f32[2] -> f32[3]"])
values = st.recursive(
    tensors | opaques.map(Value.opaque),
    lambda inner: (
        inner.map(Value.sequence_of) | st.lists(inner, max_size=3).map(lambda v: Value.tuple_of(*v))
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Value("f32", [32, "N", None]), "f32[32,N,?]"),
        (Value("f32", []), "f32[]"),
        (Value("f32"), "f32[...]"),
        (Value("bfloat16", [0]), "bf16[0]"),
        (Value("quant.int8", [2]), "quant.int8[2]"),
        (Value.tuple_of(), "()"),
        (Value.tuple_of(Value("i64", [])), "(i64[],)"),
        (Value.sequence_of(Value("f32", [2])), "seq(f32[2])"),
        (Value.opaque("float32"), "float32"),
        (Value.opaque("(i64) -> (i64)"), "(i64) -> (i64)"),
    ],
)
def test_spelling(value, text):
    assert str(value) == text
    assert Value.parse(text) == value


@given(values)
def test_round_trips(value):
    assert Value.parse(str(value)) == value
    assert {pickle.loads(pickle.dumps(value))} == {value}


def test_parsing_bears_spaces_long_names_and_no_dtype():
    assert Value.parse(" float32 [1, N,] ") == Value("f32", [1, "N"])
    assert Value.parse("[1,3]") == Value("?", [1, 3])


@pytest.mark.parametrize(
    "text", ["", "f32[1", "f32]", "f32[-1]", "f32[1.5]", "f32[1,,2]", "f32[...,3]", "(" * 5000 + ")" * 5000]
)
def test_bad_text_is_refused(text):
    with pytest.raises(ValueError, match=r"empty|brackets|not a size"):
        Value.parse(text)


def test_a_size_is_anything_that_indexes():
    class Three:
        def __index__(self):
            return 3

    assert Value("f32", [Three()]).shape == (3,)
    with pytest.raises(TypeError):
        Value("f32", [1.5])
