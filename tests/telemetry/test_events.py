import json
import logging

import pytest
import toy
from expectations import CASES
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import anftrace
from anftrace import telemetry
from anftrace.cli import main
from anftrace.engines import onnx
from anftrace.telemetry import LogEvent, ProfileEvent, Severity, Source, StatusCode, attach, emit, log

FAULTY = str(CASES / "onnx/function_second_call.onnxtxt")


def test_only_errors_reach_a_telemetry_sink():
    everything, serious = [], []
    with attach(everything.append), attach(serious.append, telemetry=True):
        for severity in (0, 1, 2, 3, 4, 99):
            log(severity, "said")
        emit(ProfileEvent("session", "load", 0, 1))
    log(Severity.FATAL, "too late")
    assert [event.severity for event in everything[:-1]] == [0, 1, 2, 3, 4, Severity.VERBOSE]
    assert [event.severity for event in serious] == [Severity.ERROR, Severity.FATAL]
    assert "test_only_errors_reach_a_telemetry_sink" in serious[0].code_location


def test_a_reported_failure_is_one_error_event(tmp_path):
    events = []
    with attach(events.append, telemetry=True):
        onnx.check(FAULTY)
        error = toy.mlp_failure(tmp_path)
        anftrace.capture(error), anftrace.capture(error)
    assert [event.category for event in events] == ["shape.broadcast", "shape.matmul"]
    assert events[0].code_location.endswith("function_second_call.onnxtxt:11:15")
    assert events[0].attributes == {"node": "add", "op": "Add", "stack": ["main", "Residual"]}


def test_a_sink_that_raises_or_logs_disturbs_nobody():
    events = []
    with (
        pytest.warns(anftrace.TraceWarning, match="division by zero"),
        attach(lambda event: 1 / 0),
        attach(lambda event: log(Severity.INFO, "heard")),
        attach(events.append),
    ):
        assert onnx.check(FAULTY).verdict == "error"
    assert len(events) == 1


def test_a_logger_gets_records_at_their_levels(caplog):
    with caplog.at_level(logging.WARNING), attach(logging.getLogger("service")):
        log(Severity.INFO, "quiet")
        log(Severity.FATAL, "100%s \x1b[2J")
    [record] = caplog.records
    assert (record.name, record.levelno, record.event.severity) == (
        "service",
        logging.CRITICAL,
        Severity.FATAL,
    )
    assert "100%s \\x1b[2J" in record.getMessage()


def test_the_command_logs_and_echoes(tmp_path, capsys):
    assert main(["check", FAULTY, "--log", f"{tmp_path}/log.jsonl", "-v", "--format", "json"]) == 1
    records = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [r["category"] for r in records if r.get("severity") == "error"] == ["shape.broadcast"]
    assert [r["category"] for r in records if r["type"] == "profile"] == ["session"]
    out, err = capsys.readouterr()
    assert json.loads(out)["verdict"] == "error" and "ERROR [shape.broadcast]" in err
    assert main(["check", FAULTY, "--log", f"{tmp_path}/no/log.jsonl"]) == 2


def test_opentelemetry_gets_nested_spans_and_log_records():
    spans, records, tracers, loggers = (
        InMemorySpanExporter(),
        InMemoryLogRecordExporter(),
        TracerProvider(),
        LoggerProvider(),
    )
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(records))
    with attach(telemetry.OpenTelemetrySink(tracers, loggers)):
        onnx.check(CASES / "onnx/undefined_input.onnxtxt")
        emit(ProfileEvent("node", "fc", 1000, 5, operator="Gemm", provider="CPU"))
        emit(LogEvent(Severity.FATAL, "gone", status=StatusCode(Source.ONNXRUNTIME, 2)))
    node, graph, kernel = spans.get_finished_spans()
    assert (node.name, graph.name, node.parent.span_id, node.status.is_ok) == (
        "threshold",
        "main",
        graph.context.span_id,
        False,
    )
    assert (kernel.end_time - kernel.start_time, kernel.attributes["anftrace.operator"]) == (5000, "Gemm")
    fault, fatal = (record.log_record for record in records.get_finished_logs())
    assert (fault.body, fault.severity_text, fault.span_id) == (
        "`image_0` is not defined",
        "ERROR",
        node.context.span_id,
    )
    assert fatal.attributes["anftrace.status.code"] == 256 << 32 | 2


def test_status_codes_are_tflites():
    assert (StatusCode().code, StatusCode(status=1).code) == (4294967296, 4294967297)
    assert StatusCode.from_code(6 << 32 | 2) == StatusCode(Source.TFLITE_XNNPACK, 2) != StatusCode(5, 2)
    assert StatusCode.from_code(4294967296).source is Source.TFLITE_INTERPRETER


@given(st.integers(0, 2**64 - 1))
def test_any_code_survives_a_round_trip(code):
    assert StatusCode.from_code(code).code == code


@pytest.mark.parametrize(
    "make", [lambda: StatusCode(-1), lambda: StatusCode(1, 2**32), lambda: StatusCode.from_code(2**64)]
)
def test_numbers_out_of_range_are_refused(make):
    with pytest.raises(ValueError, match="unsigned bits"):
        make()
