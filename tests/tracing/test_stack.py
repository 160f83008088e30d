"""Entering and leaving, in one thread."""

import dataclasses
import gc
import subprocess
import sys
import traceback
import weakref

import pytest

from anftrace import Adapter, Tracer, TraceWarning, capture, clear, format_text, stack

tracer = Tracer()


def live(kind=None):
    return [frame.obj for frame in stack(kind)]


def where(error):
    (diagnostic,) = capture(error).diagnostics
    return [call.name for call in diagnostic.stack], diagnostic.node and diagnostic.node.name


def test_frames_are_read_together_or_apart():
    with tracer.enter_evaluator("f", "ctx") as f, tracer.enter_node("call"), tracer.enter_evaluator("g"):
        assert live() == ["f", "call", "g"]
        assert live("evaluator") == ["f", "g"]
        assert live("node") == ["call"]
        assert (f.kind, f.ctx, f.tracer, f.parent) == ("evaluator", "ctx", tracer, None)
    assert live() == []


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="'graph'"):
        stack("graph")


def test_clear_drops_every_frame():
    tracer.enter_evaluator("f")
    tracer.enter_node("n")
    clear()
    assert live() == []


def test_a_healthy_run_never_asks_the_adapter():
    asked = []

    class Spy(Adapter):
        def __getattribute__(self, name):
            asked.append(name)

    spied = Tracer(Spy())
    with spied.enter_evaluator("f"), spied.enter_node("n"):
        stack()
    assert asked == []


def test_unwinding_leaves_a_trail_and_the_error_as_it_was():
    cause, error = KeyError("k"), TypeError("bad", 2)
    with pytest.raises(TypeError) as caught, tracer.enter_evaluator("f"), tracer.enter_node("n"):
        raise error from cause
    assert caught.value is error
    assert (error.args, error.__cause__, hasattr(error, "__notes__")) == (("bad", 2), cause, False)
    assert [entry.filename for entry in traceback.extract_tb(error.__traceback__)] == [__file__]
    assert where(error) == (["f"], "n")
    assert live() == []


def test_a_frozen_exception_takes_a_trail():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        size: int

    with pytest.raises(Frozen) as caught, tracer.enter_node("n"):
        raise Frozen(3)
    assert where(caught.value) == ([], "n")


def test_leave_in_finally_blames_the_unwinding_error():
    with pytest.raises(TypeError) as caught:
        tracer.enter_node("n")
        try:
            raise TypeError
        finally:
            tracer.leave()
    assert live() == []
    assert where(caught.value) == ([], "n")


def test_leave_in_finally_spares_the_error_handled_at_enter():
    try:
        raise TypeError
    except TypeError as error:
        tracer.enter_node("cleanup")
        tracer.leave()
        assert live() == []
        assert where(error) == ([], None)


def test_the_next_outer_exit_records_abandoned_frames():
    with pytest.raises(TypeError) as caught, tracer.enter_evaluator("f"):
        tracer.enter_evaluator("g")
        tracer.enter_node("n")
        raise TypeError
    assert live() == []
    assert where(caught.value) == (["f", "g"], "n")


def test_capture_sees_frames_that_were_never_left():
    with pytest.raises(TypeError) as caught:
        tracer.enter_evaluator("f")
        tracer.enter_node("n")
        raise TypeError
    assert where(caught.value) == (["f"], "n")


def test_a_caught_failure_leaves_nothing_behind():
    class Node:
        pass

    node = Node()
    gone = weakref.ref(node)
    with tracer.enter_evaluator("f"):
        try:
            with tracer.enter_node(node):
                raise TypeError
        except TypeError:
            del node
        gc.collect()
        assert gone() is None
        assert where(None) == (["f"], "f")


def reject(label, message):
    with pytest.raises(TypeError), tracer.attempt(label):
        raise TypeError(message)


def notes():
    return capture().diagnostics[0].notes


def test_attempts_keep_their_last_few_rejections():
    with tracer.enter_node("add"):
        for number in range(100):
            reject(f"overload {number}", "no\nlong story")
        assert notes() == tuple(f"`overload {number}` was rejected: no" for number in range(96, 100))
    with tracer.enter_node("mul"):
        assert notes() == ()


def test_an_attempt_that_succeeds_forgets_the_rejections():
    with tracer.enter_node("add"):
        reject("int", "no")
        with tracer.attempt("float"):
            pass
        assert notes() == ()


def test_the_last_retry_does_not_hide_earlier_ones_of_its_name():
    with pytest.raises(TypeError) as caught, tracer.enter_node("add"):
        reject("retry", "first")
        with tracer.attempt("retry"):
            raise TypeError("second")
    assert capture(caught.value).diagnostics[0].notes == (
        "`retry` was rejected: first",
        "while trying `retry`",
    )


def test_giving_up_after_a_rejection_blames_the_node_that_tried():
    with pytest.raises(LookupError) as caught, tracer.enter_node("add"):
        try:
            with tracer.attempt("int"), tracer.enter_node("cast"):
                raise TypeError("no")
        except TypeError as error:
            raise LookupError("no overload") from error
    (diagnostic,) = capture(caught.value).diagnostics
    assert (diagnostic.node.name, diagnostic.message) == ("add", "no overload")
    assert diagnostic.notes == ("`int` was rejected: no",)


def test_a_stray_leave_warns_at_its_caller():
    with pytest.warns(TraceWarning, match="nothing was popped") as warned:
        tracer.leave()
    assert warned[0].filename == __file__


def test_a_double_leave_pops_nothing():
    with tracer.enter_evaluator("f"):
        frame = tracer.enter_node("n")
        tracer.leave(frame)
        with pytest.warns(TraceWarning):
            tracer.leave(frame)
        assert live() == ["f"]


def test_a_stray_leave_is_quiet_while_an_error_unwinds(recwarn):
    with pytest.raises(TypeError):
        try:
            raise TypeError
        finally:
            tracer.leave()
    assert not recwarn


def test_nested_engines_share_the_stack_and_read_their_own_frames():
    class Loud(Adapter):
        def label(self, obj, ctx):
            return obj.upper()

    other = Tracer(Loud())
    with tracer.enter_evaluator("f"), other.enter_evaluator("g"), tracer.enter_node("n"):
        assert [frame.tracer for frame in stack()] == [tracer, other, tracer]
        assert where(None) == (["f", "G"], "n")


def test_a_stray_leave_spares_another_engine():
    with tracer.enter_node("n"):
        with pytest.warns(TraceWarning):
            Tracer().leave()
        assert live() == ["n"]


def test_reading_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tracer.enter_evaluator("f"):
        with pytest.raises(TypeError) as caught, tracer.enter_node("n"):
            raise TypeError
        first = capture(caught.value)
        format_text(first)
        assert capture(caught.value) == first
        assert live() == ["f"]
    assert not hasattr(caught.value, "__notes__")
    assert not list(tmp_path.iterdir())


def test_importing_installs_no_hook_and_loads_nothing_heavy():
    script = """
import sys, threading
def hooks():
    return sys.excepthook, sys.unraisablehook, threading.excepthook, sys.gettrace(), sys.getprofile()
before = hooks()
import anftrace
assert hooks() == before
assert not {"networkx", "graphviz", "numpy", "onnx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
