import gc
import runpy
import subprocess
import sys
from pathlib import Path

import astroid
import pytest

from anftrace import capture, observe, stack

SAMPLE = Path(__file__).parents[2] / "samples" / "trace_astroid.py"
traced = runpy.run_path(str(SAMPLE))["traced"]
pytestmark = pytest.mark.filterwarnings(
    "error::anftrace.TraceWarning", "error::pytest.PytestUnraisableExceptionWarning"
)


class Watcher:
    def __init__(self, capture_at=None):
        self.depth, self.errors, self.reports, self.capture_at = 0, [], [], capture_at

    def on_enter(self, frame):
        self.depth += 1
        if frame.obj.as_string() == self.capture_at:
            self.reports.append(capture())

    def on_leave(self, frame, error):
        self.depth -= 1
        self.errors += [error] if error else []


def test_swallowed_errors_leave_the_stack_clean():
    node = astroid.extract_node("def f(x): return x.missing\ndef g(): return f(1)\ng()")
    with traced(), observe(watcher := Watcher()):
        assert node.inferred() == [astroid.Uninferable]
        assert stack() == []
    assert any(isinstance(error, astroid.InferenceError) for error in watcher.errors)
    assert watcher.depth == 0


def test_half_consumed_generators_leave_the_stack_clean():
    source = "def f(c):\n  if c: return 1\n  if c.d: return 2\n  return 3\nf(unknown)"
    with traced(), observe(watcher := Watcher()):
        one, other = (astroid.extract_node(source).infer() for _ in range(2))
        for results, expected in [(one, 1), (other, 1), (one, 2)]:
            assert next(results).value == expected
            assert stack() == []
        one.close()
        del other, results
        gc.collect()
        assert (stack(), watcher.depth) == ([], 0)


def test_a_live_capture_shows_the_stack():
    node = astroid.parse(SAMPLE.read_text(), path=str(SAMPLE))["answer"]
    with traced(), observe(watcher := Watcher(capture_at="x * 2")):
        assert [result.value for result in node.inferred()] == [41]
    [found] = watcher.reports[0].diagnostics
    assert [(call.name, call.location.text.strip()) for call in found.stack] == [
        ("area", "return scale(20) + 1"),
        ("scale", "return x * 2"),
    ]
    assert (found.node.name, found.node.location.col, found.notes) == ("x * 2", 12, ())


def test_a_later_step_runs_under_the_same_calls():
    node = astroid.extract_node("def f(c):\n  if c: return 1\n  return 22\ndef g(): return f(unknown)\ng()")
    with traced(), observe(watcher := Watcher(capture_at="22")):
        results = node.infer()
        assert (next(results).value, watcher.reports) == (1, [])
        assert next(results).value == 22
    assert [call.name for call in watcher.reports[0].diagnostics[0].stack] == ["g", "f"]


def test_an_escaping_error_has_its_node_and_the_patches_are_undone():
    before = astroid.nodes.NodeNG.infer, astroid.nodes.FunctionDef.infer_call_result
    with pytest.raises(astroid.NameInferenceError) as caught, traced():
        astroid.extract_node("missing").inferred()
    assert capture(caught.value).diagnostics[0].node.name == "missing"
    assert (astroid.nodes.NodeNG.infer, astroid.nodes.FunctionDef.infer_call_result) == before


def test_it_runs_as_a_script(tmp_path):
    done = subprocess.run([sys.executable, SAMPLE], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.count("inference stack (innermost last)") == 1
    assert (done.stdout.splitlines()[-1], done.stderr) == ("astroid infers 41, and Python computes 41", "")
