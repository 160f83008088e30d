"""The algebra, its bounds, its text and the solver, each against plain integers."""

import itertools
import operator
import random

import pytest

from anftrace.shapes import Expression, Size, read_names
from anftrace.shapes.bounds import extreme, highest, lowest
from anftrace.shapes.claims import compared, is_met, negation
from anftrace.shapes.expressions import evaluated
from anftrace.shapes.names import with_numbers
from anftrace.shapes.solver import Solver, is_linear
from anftrace.shapes.spelling import stated

A, B, C = map(Expression.named, "ABC")
GRID = [dict(zip("ABC", point)) for point in itertools.product((1, 2, 3, 7, 12), (1, 2, 5, 9), (1, 4))]
SIGNS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}
SEEDS = range(8)


def random_size(rng, depth, linear=False):
    """An expression, and the same arithmetic as Python text."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice([A, A, B, B, C, rng.randint(-3, 9)])
        return leaf, f"({leaf})"
    (a, left), (b, right) = (random_size(rng, depth - 1, linear) for _ in range(2))
    sign = rng.choice(["+", "-", "*", "//", "//", "%", "min", "max"])
    if sign in ("min", "max"):
        return extreme(sign, [a, b]), f"{sign}({left}, {right})"
    if sign in ("//", "%") or (linear and sign == "*"):
        b = rng.choice([2, 2, 3, 4, 6, -2] + ([] if linear else [B, A + 1, 2 * A * C]))
        right = f"({b})"
    return eval(f"a {sign} b"), f"({left} {sign} {right})"


def sizes(seed, count=120, **options):
    rng = random.Random(seed)
    return [random_size(rng, rng.randint(1, 4), **options) for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_normal_form_its_text_and_its_bounds_agree_with_integers(seed):
    for size, text in sizes(seed):
        written, spelled = (compile(source, "", "eval") for source in (text, str(size)))
        for point in GRID:
            number = eval(written, dict(point))
            assert evaluated(size, point) == eval(spelled, dict(point)) == number, (text, size, point)
            assert lowest(size) <= number <= highest(size), (text, size, point)
        assert with_numbers(with_numbers(size, {"A": point["A"]}), point) == number


@pytest.mark.parametrize("seed", SEEDS)
def test_claims_and_their_text_agree_with_integers(seed):
    for (a, _), (b, _) in itertools.pairwise(sizes(seed, 60)):
        for sign, compare in SIGNS.items():
            claim = compared(a, sign, b)
            text = compile(stated(claim), "", "eval")
            for point in GRID:
                truth = compare(evaluated(a, point), evaluated(b, point))
                assert is_met(claim, point) == eval(text, dict(point)) == truth, (a, sign, b, point)
                assert is_met(negation(claim), point) != truth


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_the_solver_rules_out_just_what_no_integers_meet(seed):
    box = [compared(4, ">=", name) for name in (A, B, C)]
    points = [dict(zip("ABC", point)) for point in itertools.product(range(1, 5), repeat=3)]
    solver, rng, answers = Solver(), random.Random(seed), set()
    for (a, _), (b, _) in itertools.pairwise(sizes(seed, 50, linear=seed > 0)):
        claim = compared(a, rng.choice(list(SIGNS)), b)
        is_possible = any(is_met(claim, point) for point in points)
        if solver.rules_out([*box, claim]):
            assert not is_possible, claim
        elif is_linear(claim):
            assert is_possible, claim
        answers.add(is_possible)
    assert answers == {True, False}


def test_equal_sizes_have_one_form():
    assert 2 * A + A == 3 * A
    assert (A + B) * (A - B) == A * A - B * B
    assert A // 2 // 2 // 2 == A // 8
    assert (4 * A + 6) // 2 - 2 * A == 3
    assert (A * B + A) * C // (B + 1) == A * C
    assert extreme("max", [extreme("max", [A // 2, 1]) // 2, 1]) == extreme("max", [A // 4, 1])


def test_a_long_expression_stays_known_and_an_endless_one_does_not():
    names = [Size(Expression.named(f"a_rather_long_name_{index}")) for index in range(40)]
    assert sum(names[1:], names[0]).value == sum(names[-2::-1], names[-1]).value is not None
    size = names[0] + names[1]
    for _ in range(50):
        size = size * size + 1
    assert size.value is None


@pytest.mark.parametrize(
    ("claim", "text"),
    [
        (compared(A, "==", 4 * (A // 4)), "A % 4 == 0"),
        (compared(B + C, "==", A), "A == B + C"),
        (compared(512, ">=", A), "A <= 512"),
        (compared(6 * A * B, "==", 12 * B), "A == 2"),
        (compared(80 * A, "==", 48 * A), "False"),
        (compared(16 * ((A - 4) // 4) * ((B - 4) // 4), "==", 576), "(A // 4 - 1) * (B // 4 - 1) == 36"),
        (compared(A, "==", 3) | compared(A, "==", 1), "A == 3 or A == 1"),
    ],
)
def test_a_claim_reads_as_a_person_would_write_it(claim, text):
    assert stated(claim) == text


def test_a_name_is_an_atom_unless_it_spells_an_expression_over_the_others():
    odd = ["len-1", "p2o.DynamicDimension.0", "a b", "A/2", "(" * 300, "A//0", "A-A"]
    sizes = read_names(["A", "B", "A + 1", "floor((A - 1)/2) + B", "Max(1, A//2)", *odd])
    assert sizes["A + 1"] == A + 1
    assert sizes["floor((A - 1)/2) + B"] == (A - 1) // 2 + B
    assert sizes["Max(1, A//2)"] == extreme("max", [1, A // 2])
    assert [sizes[name].names for name in odd] == [{name} for name in odd]
    assert (str(sizes["len-1"]), str(2 * sizes["len-1"])) == ("len-1", "2*(len-1)")
