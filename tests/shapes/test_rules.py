"""A shared rule on named sizes says what it says on numbers, and on numbers what NumPy does."""

import itertools

import numpy as np
import pytest

from anftrace import Tracer, shapes
from anftrace.shapes import Clash, Conditions, Expression, Size, axes_of, holds, only_if, same
from anftrace.shapes.claims import is_met
from anftrace.shapes.expressions import evaluated
from anftrace.shapes.spelling import stated

N, M = (Size(Expression.named(name)) for name in "NM")
ONE, THREE = Size(1), Size(3)


def zeros(*sizes):
    return np.zeros([size.value for size in sizes])


def windows(n, m):
    return np.lib.stride_tricks.sliding_window_view(zeros(n + 3), 2 * m.value - 1)[::2, 0]


CALLS = {
    "broadcast": (
        lambda n, m: shapes.broadcast([n, n], [m, THREE]),
        lambda n, m: zeros(n, n) + zeros(m, THREE),
    ),
    "broadcast to empty": (lambda n, m: shapes.broadcast([n - 1], [m]), lambda n, m: zeros(n - 1) + zeros(m)),
    "matmul": (
        lambda n, m: shapes.matmul([m, n], [m * 2, ONE]),
        lambda n, m: zeros(m, n) @ zeros(m * 2, ONE),
    ),
    "concat": (
        lambda n, m: shapes.concat([[n, m], [m, m // 2 * 2]], 0),
        lambda n, m: np.concatenate([zeros(n, m), zeros(m, m // 2 * 2)]),
    ),
    "stack": (
        lambda n, m: shapes.stack([[n], [m + 1]], 1),
        lambda n, m: np.stack([zeros(n), zeros(m + 1)], 1),
    ),
    "reshape": (
        lambda n, m: shapes.reshape([n, m, THREE], [n // 2, Size(2), m // 3, Size(9)]),
        lambda n, m: zeros(n, m, THREE).reshape(n.value // 2, 2, m.value // 3, 9),
    ),
    "reshape with -1": (
        lambda n, m: shapes.reshape([n, Size(4)], [m, Size(-1)]),
        lambda n, m: zeros(n, Size(4)).reshape(m.value, -1),
    ),
    "index": (lambda n, m: shapes.indexed([n, n], [m - 4]), lambda n, m: zeros(n, n)[m.value - 4]),
    "window": (lambda n, m: [shapes.slide(n, m, 2, (1, 2), 2)], windows),
    "einsum": (
        lambda n, m: shapes.einsum("ij,jk", [[n, n], [m, THREE]]),
        lambda n, m: np.einsum("ij,jk", zeros(n, n), zeros(m, THREE)),
    ),
}
BOUNDS = [None, 0, 2, -1, -3, "m", "-m"]
for start, stop, step in itertools.product(BOUNDS, BOUNDS, (1, 2, -1)):

    def bounds(m, given=(start, stop)):
        return [{"m": m, "-m": m * -1}.get(bound, bound) for bound in given]

    CALLS[f"slice {start}:{stop}:{step}"] = (
        lambda n, m, bounds=bounds, step=step: [shapes.sliced(n, *bounds(m), step)],
        lambda n, m, bounds=bounds, step=step: zeros(n)[slice(*bounds(m.value), step)],
    )


@pytest.mark.parametrize("name", CALLS)
def test_conditions_and_results_are_exact(name):
    rule, real = CALLS[name]
    with Conditions() as conditions:
        named = rule(N, M)
    assert conditions.gap is None
    for n, m in itertools.product(range(1, 8), repeat=2):
        point = {"N": n, "M": m}
        try:
            shape = list(real(Size(n), Size(m)).shape)
        except (ValueError, IndexError):
            assert not all(is_met(claim, point) for claim in conditions.found), point
            with pytest.raises(Clash):
                rule(Size(n), Size(m))
        else:
            assert all(is_met(claim, point) for claim in conditions.found), point
            assert [evaluated(size.value, point) for size in named] == shape, point
            assert [size.value for size in rule(Size(n), Size(m))] == shape, point


def test_a_reshape_into_windows_is_said_axis_by_axis():
    with Conditions() as conditions:
        shapes.reshape([N, M, THREE], [N // 7, Size(7), M // 7, Size(21)])
    assert list(map(stated, conditions.found)) == ["N % 7 == 0", "M % 7 == 0"]


def test_a_window_counts_its_dilation():
    with pytest.raises(Clash, match="9 vs 8"):
        shapes.slide(Size(8), 3, dilation=4)


def test_a_condition_has_its_node_and_its_blame():
    with Conditions() as conditions, Tracer().enter_node("join"):
        same(axes_of(1, ["N"])[0], 4, "sizes differ")
    [condition] = conditions.found.values()
    assert (condition.frame.obj, condition.blame, condition.complaint) == (
        "join",
        [(1, 0)],
        "sizes differ: N vs 4",
    )


def test_earlier_conditions_simplify_later_sizes():
    with Conditions():
        assert str(shapes.sliced(Size(512), 0, N)) == "min(N,512)"
        assert str(shapes.broadcast([N], [N.min(512)])[0]) == "N"
        assert str(shapes.sliced(Size(512), 0, N)) == "N"
    assert not holds(N <= 512)


def test_a_conflict_is_as_few_conditions_as_clash():
    with Conditions() as conditions:
        shapes.divisible(N, 4, "")
        shapes.at_least(N, 3, "")
        same(M, N + 1, "")
        assert not conditions.conflict()
        shapes.divisible(M, 2, "")
    assert [stated(c.claim) for c in conditions.conflict()] == ["N % 4 == 0", "M == N + 1", "M % 2 == 0"]


def test_a_branch_needs_its_conditions_only_where_it_is_taken():
    with Conditions() as conditions:
        with only_if(N > 4):
            same(M, 2, "")
        with only_if(False):
            same(M, 3, "")
    assert list(map(stated, conditions.found)) == ["N <= 4 or M == 2"]


def test_an_unknown_size_is_a_gap_and_no_condition():
    with Conditions() as conditions:
        assert same(Size(None), N, "").value == N.value
    assert conditions.gap and not conditions.found
