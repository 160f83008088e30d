import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from numba import TypingError, njit
from numba.core import config, dispatcher, typeinfer, utils

from anftrace import capture, format_text, stack

SAMPLE = Path(__file__).parents[2] / "samples" / "trace_numba.py"


@pytest.fixture
def sample():
    return runpy.run_path(str(SAMPLE))


def failure(sample, function, *arguments):
    with pytest.raises(TypingError) as caught, sample["traced"]():
        function(*arguments)
    assert stack() == []
    return capture(caught.value)


def frames(report):
    [found] = report.diagnostics
    return [(call.name, [*map(str, call.arguments)], call.location.text.strip()) for call in found.stack]


def test_a_failure_shows_three_frames_with_types_and_lines(sample):
    report = failure(sample, sample["outer"], 3)
    assert frames(report) == [
        ("outer", ["n: int64"], "return inner(n, (n, n))"),
        ("inner", ["x: int64", "unit: UniTuple(int64 x 2)"], "return add(x * 0.5, unit)"),
        ("add", ["a: float64", "b: UniTuple(int64 x 2)"], "return a + b"),
    ]
    [found] = report.diagnostics
    assert [str(operand.value) for operand in found.operands] == ["float64", "UniTuple(int64 x 2)"]
    assert (found.node.op, found.within, found.notes) == ("add", (), ())
    assert len(format_text(report).splitlines()) <= 40


def test_a_failure_seen_before_shows_the_calls_of_this_time(sample):
    with pytest.raises(TypingError):
        sample["outer"](3)
    assert [name for name, *_ in frames(failure(sample, sample["outer"], 3))] == ["outer", "inner", "add"]
    assert [name for name, *_ in frames(failure(sample, sample["add"], 0.5, (1, 2)))] == ["add"]


def test_of_two_failing_calls_the_first_is_shown(sample):
    add = sample["add"]

    @njit
    def twice(n):
        first = add(n, (n, n))
        return first, add(n, (n, n))

    assert frames(failure(sample, twice, 3))[0][2] == "first = add(n, (n, n))"


def test_a_fault_outside_any_call_points_at_its_own_line(sample):
    @njit
    def attribute(x):
        return x.missing

    @njit
    def caller(x):
        return attribute(x)

    [found] = failure(sample, caller, 3).diagnostics
    assert found.node.location.text.strip() == "return x.missing"
    assert found.message.startswith("Unknown attribute 'missing'")
    assert found.notes == ()


def test_a_healthy_function_compiles_and_runs(sample):
    with sample["traced"]():
        assert sample["inner"](4, 1) == 3
        assert stack() == []


def test_the_patches_are_undone_after_a_failure(sample):
    def patched():
        methods = typeinfer.TypeInferer.propagate, typeinfer.CallConstraint.__call__
        switches = utils.DEVELOPER_MODE, config.DISABLE_TYPEINFER_FAIL_CACHE
        return methods, switches, dispatcher._FunctionCompiler._compile_cached

    before = patched()
    failure(sample, sample["outer"], 3)
    assert patched() == before


def test_it_runs_as_a_script(tmp_path):
    done = subprocess.run([sys.executable, SAMPLE], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "inner(x: int64, unit: UniTuple(int64 x 2))" in done.stderr
