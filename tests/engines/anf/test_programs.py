import textwrap

import pytest
from expectations import ROOT, assert_clean, faults, only_fault

import anftrace
from anftrace import InputError
from anftrace.engines import anf

MLP = ["f32[32,784]", "f32[784,128]", "f32[128,10]"]


@pytest.fixture
def check(tmp_path):
    """Checks `f(x: f32[2,6], w: f32[6,4])`. The program starts on line 2."""

    def run(program, **options):
        (tmp_path / "m.py").write_text("import numpy as np" + textwrap.dedent(program), encoding="utf-8")
        return anf.check(f"{tmp_path}/m.py:f", ["f32[2,6]", "f32[6,4]"], **options)

    return run


def test_the_sample_reads_as_it_should(monkeypatch, snapshot):
    monkeypatch.chdir(ROOT / "samples")
    text = anftrace.format_text(anf.check("mlp.py:model", MLP))
    assert "  --> mlp.py:4:12 in dense" in text
    assert "note: 128 is axis 1 of input `w1`" in text
    assert "note: 10 is axis 1 of input `w2`, moved to axis 0 here\n  --> mlp.py:8:21 in block" in text
    assert text == snapshot


def test_an_inlined_fault_keeps_its_line_and_its_calls():
    fault = only_fault(anf.check(f"{ROOT}/samples/mlp.py:model", MLP, inline=True))
    location = fault.node.location
    assert [call.name for call in fault.stack] == ["model"]
    assert (location.via, location.line, location.caller.line, location.caller.caller.line) == (
        "inline",
        4,
        8,
        11,
    )


def test_the_file_is_never_run(check, tmp_path):
    assert check(f"\nopen({str(tmp_path / 'ran')!r}, 'w')\ndef f(x, w): return x @ w").verdict == "ok"
    assert not (tmp_path / "ran").exists()


def test_a_failed_join_shows_both_branches(check):
    report = check("""
        def f(x, w):
            if x.sum() > 0:
                y = x @ w
            else:
                y = x * 2
            return y""")
    found = [(str(o.value), o.producer.location.line) for o in only_fault(report).operands]
    assert found == [("f32[2,4]", 4), ("f32[2,6]", 6)]
    assert "y = x @ w" in anftrace.format_text(report) and "y = x * 2" in anftrace.format_text(report)


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    "header", ["for i in range(3)", "for i in range(1000)", "while x.sum() > 0", "for row in w"]
)
def test_a_loop_fault_names_its_pass_and_the_change(check, header, inline):
    fault = only_fault(
        check(
            f"\ndef g(x, w):\n  {header}:\n    x = x @ w\n  return x\ndef f(x, w): return g(x, w)",
            inline=inline,
        )
    )
    assert fault.node.location.line == 4
    assert "loop conversion" in fault.node.location.via
    assert fault.notes == ("this is pass 2 of the loop; `x` was f32[2,6] on pass 1 and is f32[2,4] now",)


@pytest.mark.parametrize("argument", ["x", "np.concatenate([x, x])", "x[None]", "(x, w)"])
def test_endless_recursion_is_one_short_error(check, argument):
    report = check(f"\ndef f(x, w):\n    return g({argument}, w)\ndef g(x, w):\n    return f(x, w)")
    assert [d.code for d in report.diagnostics] == ["call.recursion"]
    assert len(anftrace.format_text(report).splitlines()) < 25


@pytest.mark.parametrize(
    ("body", "code", "line"),
    [
        ("y = x\nreturn z", "name.undefined", 4),
        ("y = y + 1", "name.undefined", 3),
        ("if x.ndim == 3: y = x\nreturn y + 1", "name.undefined", 4),
        ("g = lambda a: a\nreturn g(x, w)", "call.arguments", 4),
        ("g = lambda a: a\nreturn g(b=x)", "call.arguments", 4),
        ("a, b, c = x.shape", "shape.unpack", 3),
        ("if x: pass", "shape.condition", 3),
        ("return (x, w)[2]", "index.range", 3),
        ("b = x[:1]\nb += x", "shape.add", 4),
        ("def g(t): return t @ w\nreturn g(g(x))", "shape.matmul", 3),
        ("def make(m): return lambda t: t @ m\nreturn make(w.T)(x)", "shape.matmul", 3),
        ("for m in (w, w.T, w.T): x = x @ m", "shape.matmul", 3),
        ("def g(t): return t if t.sum() > 0 else g(t)\nreturn g(x) @ x", "shape.matmul", 4),
        ("return x if x.sum() > 0 else x > 0", "dtype.join", 3),
    ],
)
def test_a_fault_points_at_its_own_line(check, body, code, line):
    fault = only_fault(check("\ndef f(x, w):\n" + textwrap.indent(body, "    ")))
    assert (fault.code, fault.node.location.line) == (code, line)


@pytest.mark.parametrize(
    "body",
    [
        "if x.sum() > 0: t = x\nelse: t = w\nt = x\nreturn t @ w",
        "if x.shape[1] == 6: return x @ w\nreturn x @ x",
        "for i in range(1): x = x @ w\nreturn x @ w.T",
        "total = 0\nwhile x.sum() > 0: total = total + 1\nreturn x * total",
        "total = 0.0\nfor row in x: total = total + row\nreturn total @ w",
        "n = 0\nwhile n < 100000: n += 1\nreturn x @ w",
        "def g(t, n): return t if n == 0 else g(t * 2, n - 1)\nreturn g(x, 500) @ w",
        "def g(t, m=None): return t if m is None else t @ m\nreturn g(x) @ w + g(x, m=w)",
        "act = np.tanh\nreturn act(x) @ w",
    ],
)
@pytest.mark.parametrize("inline", [False, True])
def test_a_sound_program_is_ok(check, body, inline):
    report = check("\ndef f(x, w):\n" + textwrap.indent(body, "    "), inline=inline)
    assert report.verdict == "ok", anftrace.format_text(report)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("y = np.linalg.pinv(x)\nreturn y @ w", 3),
        ("y = x\nwith y: x = w.T\nreturn x @ x", 4),
        ("ms = [w]\nms.append(w)\nreturn ms[1]", 4),
        ("m = x\ng = lambda: x @ m\nm = w\nreturn g()", 4),
        ("while x.sum() > 0: x = np.concatenate([x, x])\nreturn x", 3),
    ],
)
def test_what_is_not_covered_is_undecided_at_its_line(check, body, line):
    report = check("\ndef f(x, w):\n" + textwrap.indent(body, "    "))
    assert_clean(report)
    assert (report.verdict, [d.node.location.line for d in report.diagnostics]) == ("undecided", [line])


def test_a_cached_call_is_followed_back_to_its_own_caller(check):
    report = check("""
        def same(t): return t * 2
        def f(x, w):
            same(x)
            return same(w.T[:2]) @ x""")
    assert [step.name for step in only_fault(report).origins[0].steps][-1] == "w"


def test_spans_count_characters(check):
    location = only_fault(check("\ndef f(x, w):\n    é名 = x; return é名 @ x")).node.location
    assert location.text[location.col - 1 : location.end_col - 1] == "é名 @ x"


def test_independent_faults_are_both_reported(check):
    assert len(faults(check("\ndef f(x, w):\n    a = x @ x\n    return a @ a, w @ w"))) == 2


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        ("\ndef g(): pass", "no function `f`; it has `g`"),
        ("\ndef f(x, w, b): pass", "a spec for `b`"),
        ("\ndef f(", "m.py:2"),
    ],
)
def test_a_bad_target_says_why(check, program, complaint):
    with pytest.raises(InputError, match=complaint):
        check(program)
