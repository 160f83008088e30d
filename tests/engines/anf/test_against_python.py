"""Small programs, each also run for real: an error only on one that raises, "ok" only on one that doesn't."""

import textwrap

import numpy as np
import pytest
from expectations import only_fault

import anftrace
from anftrace.engines import anf

RUNS = [
    "if x.ndim == 2 and x.shape[1] == 6: return x @ w\nreturn x @ x",
    "m = None\nif m is not None and m.ndim == 2: return x @ x\nreturn x * (m or 1.0)",
    "train = False\nif x.sum() > 0 and train: return x @ x\nreturn x @ w",
    "return x @ w if 1 < x.ndim < 3 and x.shape == (2, 6) else x @ x",
    "def g(t, act='relu'): return t @ w if act == 'relu' else t @ t\nreturn g(x)",
    "assert x.shape[1] == len(w)\nprint(x.shape)\nreturn np.zeros(int(x.size / 2)) @ w / math.sqrt(6)",
    "for i in range(1000):\n  if i == 0: h = x @ w\n  else: h = h + 1\nreturn h",
    "for i in range(100): x = x @ (w, w.T)[i % 2]",
    "for m in [w, w.T]:\n  g = lambda t: t @ m\n  x = g(x)\nreturn x @ w",
    "if x.ndim == 2: y = x\nreturn (lambda: y)() @ w",
    "return scaled(x) @ w",
]
RAISES = [
    "if x.sum() > 0 and not w.sum() < 0: return x @ x",
    "if not (x.sum() < 0 or w.sum() < 0): return x @ x",
    "assert x.shape == (2, 5)",
    "def g(a, *, c=2): return a\nreturn g(x, 2)",
    "def g(a, /): return a\nreturn g(a=x)",
    "if x.ndim == 3: y = x\nreturn y",
    "if x.ndim == 3: y = x\ng = lambda a: x\nreturn g(y)",
    "for i in range(0): y = x\nreturn y, x",
    "a, b = x.T",
    "a, b = range(3)",
    "return range(3)[5]",
    "return x[..., ...]",
    "for t in range(100): y = np.zeros((99, 3))[t]",
    "n = 0\nfor i in range(40): n += 1\nreturn np.zeros(n) @ w",
]
UNDECIDED = [
    # Conditions that the engine can't compute, though they are fixed.
    "return x @ x if isinstance(x, tuple) else x @ w",
    "for i in range(1000):\n  if i < 0: x = x @ x",
    "for i, m in enumerate([w]): x = x @ w",
    "def g(t, n): return t if n == 0 else g(t @ w.T if n % 2 else t @ w, n - 1)\nreturn g(x, 40)",
    # Lists that change behind another name.
    "ms = [w.T]\nns = ms\nns[0] = w\nreturn x @ ms[0]",
    "ms = [w]\nns = ms\nns += [w]\nreturn ms[1]",
    "ms = [w]\ndef add(l): l.append(w)\nadd(ms)\nreturn ms[1]",
    "ps = ([w.T], 1)\nps[0][0] = w\nreturn x @ ps[0][0]",
    "ms = [w, w.T]\nreturn x @ ms.pop()",
    "return np.zeros(SIZES[0]) @ w",
    "def g(a, n=[2]): return a.reshape(n[0], -1)\nreturn g(x)",
    "for m in (w.T, w):\n  if len(m) == 4: g = lambda: x @ m\nreturn g()",
    "if x.sum() < 0: y = x\nreturn y",
    "s = 'a' if x.sum() > 0 else 'b'\nreturn s",
    "for i in range(40): x = (x, x)",
    "return x[[0, 1]] @ w",
    "return x.shape + [1]",
    "return x.shape[0].T",
    "return x.sum(axis=[0, 1])",
    "return np.concatenate([x, x], axis=())",
    "return x.astype(np.uint8) + 300",
]
HEAD = """\
import math
import numpy as np
EPS = 1e-5
SIZES = [1]
SIZES[0] = 6
def scaled(t, eps=EPS, act=np.tanh): return act(t) + eps
def f(x, w):
"""


@pytest.fixture(params=[False, True], ids=["calls", "inline"])
def check(request, tmp_path):
    def run(body, x="f32[2,6]"):
        (tmp_path / "m.py").write_text(HEAD + textwrap.indent(body, "    "))
        return anf.check(f"{tmp_path}/m.py:f", [x, "f32[6,4]"], inline=request.param)

    return run


def run_for_real(body):
    scope = {}
    exec(compile(HEAD + textwrap.indent(body, "    "), "m.py", "exec"), scope)
    scope["f"](np.ones((2, 6), "float32"), np.ones((6, 4), "float32"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("body", RUNS)
def test_a_program_that_runs_is_ok(check, body):
    run_for_real(body)
    report = check(body)
    assert report.verdict == "ok", anftrace.format_text(report)


@pytest.mark.parametrize("body", RAISES)
def test_a_program_that_raises_has_its_error_on_the_same_line(check, body):
    with pytest.raises((AssertionError, IndexError, NameError, TypeError, ValueError)) as caught:
        run_for_real(body)
    assert only_fault(check(body)).node.location.line == caught.traceback[-1].lineno + 1


@pytest.mark.parametrize("body", UNDECIDED)
def test_what_the_engine_can_not_know_is_undecided(check, body):
    report = check(body)
    assert report.verdict == "undecided", anftrace.format_text(report)


def test_a_branch_on_a_symbolic_size_is_no_failed_join(check):
    report = check("return x[0] if len(x) == 1 else x", x="f32[N,6]")
    assert (report.verdict, str(report.outputs[0].value)) == ("ok", "f32[...]")


def test_a_missing_argument_is_named(check):
    assert only_fault(check("return scaled(eps=1)")).message == "`scaled(t, eps, act)` is not given `t`"


@pytest.mark.parametrize(
    "body",
    ["if x.sum() > 0: y = x\nreturn y", "if x.ndim == 3: y = x\nreturn y", "return 0 if x.sum() else x"],
)
def test_no_label_speaks_of_what_has_no_type(check, body):
    text = anftrace.format_text(check(body))
    assert "unassigned" not in text and "rank ?" not in text


def test_nested_loops_are_not_unrolled_without_end(check):
    loops = "".join(f"{' ' * depth}for i{depth} in range(30):\n" for depth in range(4))
    assert check(loops + "    x = x + i0 * i1 * i2 * i3").verdict == "ok"


def test_a_snapshot_stops_following_calls_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("anftrace.report.inventory._MAX_CALLS", 50)
    levels = "".join(f"def f{n}(x): return f{n + 1}(f{n + 1}(x))\n" for n in range(30))
    (tmp_path / "m.py").write_text(levels + "def f30(x): return x + 1")
    assert "only the first 50 calls" in anf.snapshot(f"{tmp_path}/m.py:f0", ["f32[2]"]).to_json()
