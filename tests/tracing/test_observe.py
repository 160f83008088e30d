from concurrent.futures import ThreadPoolExecutor

import pytest

from anftrace import Collector, Tracer, TraceWarning, capture, clear, observe, resume

tracer = Tracer()


class Log(list):
    def on_enter(self, frame):
        self.append(f"+{frame.obj}")

    def on_leave(self, frame, error):
        self.append(f"-{frame.obj}{'!' if error else ''}")

    def on_diagnostic(self, diagnostic):
        self.append(diagnostic.message)


@pytest.fixture
def log():
    with observe(log := Log()):
        yield log


def test_enters_and_leaves_are_told_in_order(log):
    with tracer.enter_evaluator("f"):
        tracer.enter_node("n")
        tracer.leave()
    assert log == ["+f", "+n", "-n", "-f"]


def test_abandoned_cleared_and_resumed_frames_are_balanced(log):
    with pytest.raises(TypeError), tracer.enter_evaluator("f") as frame:
        tracer.enter_node("n")
        raise TypeError
    with resume(frame):
        pass
    tracer.enter_node("m")
    clear()
    assert log == ["+f", "+n", "-n!", "-f!", "+f", "-f", "+m", "-m"]


def test_other_threads_are_observed(log):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: tracer.leave(tracer.enter_node("n"))).result()
    assert log == ["+n", "-n"]


def test_each_diagnostic_is_told_once(log):
    with pytest.raises(ExceptionGroup) as caught, tracer.enter_node("n"):
        raise ExceptionGroup("both", [TypeError("a"), TypeError("b")])
    capture(caught.value)
    capture(caught.value)
    capture()
    Collector().add("c")
    assert log == ["+n", "-n!", "a", "b", "c"]


def test_a_closed_observer_hears_nothing():
    observation = observe(log := Log())
    observation.close()
    observation.close()
    tracer.leave(tracer.enter_node("n"))
    assert log == []


class Broken:
    def on_enter(self, frame):
        raise OSError("disk full")


def test_a_broken_observer_is_warned_of_once_and_others_go_on():
    with observe(Broken()), observe(log := Log()), pytest.warns(TraceWarning) as warned:
        tracer.enter_node("a")
        tracer.enter_node("b")
    assert [str(warning.message) for warning in warned] == ["Broken.on_enter raised: disk full"]
    assert log == ["+a", "+b"]


@pytest.mark.filterwarnings("error")
def test_a_broken_observer_spares_the_engine_where_warnings_are_errors():
    with observe(Broken()):
        assert tracer.enter_node("a").obj == "a"


def test_an_object_that_can_hear_nothing_is_refused():
    with pytest.raises(TypeError, match="on_enter"):
        observe(print)
