import asyncio
import io
import traceback

import pytest
import toy

from anftrace import Report, Tracer, annotate, capture, explain, format_text, print_traceback

tracer = Tracer()
TEXT = "error[TypeError]: bad\n  --> `n`\n"


def fail():
    with tracer.enter_node("n"):
        raise TypeError("bad")


@pytest.fixture
def error():
    with pytest.raises(TypeError) as caught:
        fail()
    return caught.value


def test_the_report_is_added_once_after_other_notes(error):
    error.add_note("mine")
    with pytest.raises(TypeError) as caught, explain(), explain():
        raise error
    assert caught.value is error
    assert (error.args, error.__notes__) == (("bad",), ["mine", TEXT.rstrip()])
    assert "".join(traceback.format_exception(error)).endswith(TEXT)


def test_functions_coroutines_and_generators_are_decorated():
    @explain()
    async def coroutine():
        await asyncio.sleep(0)
        fail()

    @explain()
    def generator():
        yield
        fail()

    for run in (explain()(fail), lambda: asyncio.run(coroutine()), lambda: list(generator())):
        with pytest.raises(TypeError) as caught:
            run()
        assert caught.value.__notes__ == [TEXT.rstrip()]


def test_a_decorated_function_keeps_its_name_and_result():
    assert (explain()(fail).__name__, explain()(abs)(-2)) == ("fail", 2)


def test_errors_from_outside_and_interrupts_pass_untouched():
    with pytest.raises(KeyError) as outside, explain():
        raise KeyError
    with pytest.raises(KeyboardInterrupt) as interrupt, explain(), tracer.enter_node("n"):
        raise KeyboardInterrupt
    assert not hasattr(outside.value, "__notes__")
    assert not hasattr(interrupt.value, "__notes__")


def test_dump_writes_only_on_failure(tmp_path):
    path = tmp_path / "report.json"
    with explain(dump=path):
        pass
    assert not path.exists()
    with pytest.raises(TypeError) as caught, explain(dump=path), explain():
        fail()
    assert Report.from_json(path.read_text()) == capture(caught.value)
    assert len(caught.value.__notes__) == 1


def test_a_dump_that_fails_does_not_replace_the_error(tmp_path):
    with pytest.raises(TypeError) as caught, explain(dump=tmp_path / "report.unknown"):
        fail()
    report, problem = caught.value.__notes__
    assert report == TEXT.rstrip()
    assert problem.startswith("anftrace: ")


def test_a_report_that_cannot_be_made_does_not_replace_the_error(error):
    with pytest.raises(TypeError) as caught, explain():
        raise annotate(error, diagnostic=object())
    assert caught.value is error
    assert error.__notes__[0].startswith("anftrace: ")


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)


def test_print_traceback_takes_an_error_a_report_or_the_handled_error(error, capsys):
    print_traceback(error)
    print_traceback(capture(error))
    try:
        fail()
    except TypeError:
        print_traceback()
    assert capsys.readouterr() == ("", TEXT * 3)


def test_print_traceback_falls_back_on_the_live_stack(capsys):
    with tracer.enter_evaluator("f"), tracer.enter_node("n"):
        print_traceback()
    assert "`n` in f" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("is_terminal", "environment", "coloured"),
    [
        (False, {}, False),
        (True, {}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"NO_COLOR": ""}, True),
        (True, {"TERM": "dumb"}, False),
        (False, {"FORCE_COLOR": "1"}, True),
        (True, {"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
    ],
)
def test_colour(is_terminal, environment, coloured, error, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    file = io.StringIO()
    file.isatty = lambda: is_terminal
    print_traceback(error, file=file)
    assert file.getvalue() == format_text(capture(error), color=coloured)


def test_a_stream_that_cannot_encode_a_name_gets_escapes():
    file = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    print_traceback(toy.fail([toy.Op("é", "add")]), file=file)
    assert rb"`\xe9`" in file.buffer.getvalue()
