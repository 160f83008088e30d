"""A slip in the use of the hooks never takes the place of the engine's own error."""

import warnings

import pytest

import anftrace
from anftrace import TraceWarning


def test_leave_takes_the_node_too():
    tracer, node = anftrace.Tracer(), object()
    with pytest.raises(KeyError) as caught:
        tracer.enter_node(node)
        try:
            raise KeyError("theirs")
        finally:
            tracer.leave(node)
    assert anftrace.capture(caught.value).diagnostics[0].node
    tracer.enter_node(node)
    tracer.leave(node)
    assert not anftrace.stack()


@pytest.mark.parametrize(
    "slip",
    [
        lambda tracer, frame, error: tracer.leave("no frame"),
        lambda tracer, frame, error: tracer.leave(error),
        lambda tracer, frame, error: tracer.leave(frame, "no error"),
        lambda tracer, frame, error: tracer.leave(frame, KeyError),
        lambda tracer, frame, error: anftrace.annotate(error, blame=None),
        lambda tracer, frame, error: anftrace.annotate(error, blame=3, code=7, help=["a"]),
        lambda tracer, frame, error: anftrace.annotate(error, blame=(1 / 0 for _ in "a")),
        lambda tracer, frame, error: anftrace.annotate(KeyError, code="a"),
        lambda tracer, frame, error: anftrace.resume("no frame").__exit__(None, None, None),
        lambda tracer, frame, error: anftrace.Collector().add(error, blame=None, notes=None),
    ],
)
def test_the_engines_error_comes_out(slip):
    tracer = anftrace.Tracer()
    with (
        pytest.raises(KeyError) as caught,
        warnings.catch_warnings(action="error"),
        tracer.enter_node("outer"),
    ):
        frame = tracer.enter_node("inner")
        try:
            raise KeyError("theirs")
        except KeyError as error:
            slip(tracer, frame, error)
            raise
    report = anftrace.capture(caught.value)
    assert anftrace.Report.from_json(report.to_json()).diagnostics[0].node.name == "inner"
    assert "theirs" in anftrace.format_text(report)


def test_a_slip_with_no_error_about_is_a_warning():
    with pytest.warns(TraceWarning):
        anftrace.Tracer().leave("never entered")


def test_a_bare_explain():
    @anftrace.explain
    def infer(size):
        with anftrace.Tracer().enter_node("divide"):
            return 6 // size

    assert infer(2) == 3
    with pytest.raises(ZeroDivisionError) as caught:
        infer(0)
    assert "`divide`" in caught.value.__notes__[0]
