from hypothesis import given, settings
from hypothesis import strategies as st

from anftrace.shapes import symbols

OPERATIONS = {"+": symbols.add, "-": symbols.subtract, "*": symbols.multiply, "//": symbols.divide}
trees = st.recursive(
    st.sampled_from(["N", "M", 1, 2, 3, 4]),
    lambda tree: st.tuples(st.sampled_from(list(OPERATIONS)), tree, tree),
    max_leaves=6,
)


def simplified(tree):
    return OPERATIONS[tree[0]](simplified(tree[1]), simplified(tree[2])) if isinstance(tree, tuple) else tree


def spelled(tree):
    return f"({spelled(tree[1])} {tree[0]} {spelled(tree[2])})" if isinstance(tree, tuple) else str(tree)


@settings(max_examples=1500)
@given(trees, st.integers(1, 30), st.integers(1, 30))
def test_a_simplified_size_has_the_same_value(tree, n, m):
    try:
        expected = eval(spelled(tree), {"N": n, "M": m})
    except ZeroDivisionError:
        return
    assert simplified(tree) is None or eval(str(simplified(tree)), {"N": n, "M": m}) == expected


def test_common_factors_cancel():
    assert symbols.divide(symbols.multiply(symbols.multiply("N", "M"), 24), symbols.multiply("M", 6)) == "4*N"
