import asyncio
import contextlib
import contextvars
import json
import threading
import time

from expectations import CASES
from slices import read_slices

from anftrace import Tracer
from anftrace.cli import main
from anftrace.telemetry import TraceRecorder

tracer = Tracer()


def test_threads_and_tasks_get_lanes_and_failures_are_marked(tmp_path):
    def work():
        with contextlib.suppress(KeyError), tracer.enter_evaluator("f"), tracer.enter_node("bad"):
            raise KeyError("k")

    async def task(delay):
        with tracer.enter_node("task"):
            await asyncio.sleep(delay)

    async def both():
        await asyncio.gather(task(0.001), task(0.003))

    with TraceRecorder() as recorder:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        asyncio.run(both())
    work()
    recorder.save(tmp_path / "t.json")
    found = [(s["name"], s["tid"], s["args"].get("failed")) for s in read_slices(tmp_path / "t.json")]
    assert found == [("f", 1, True), ("bad", 1, True), ("task", 2, None), ("task", 3, None)]


def test_frames_that_interleave_in_a_thread_or_never_end_are_kept(tmp_path):
    first, second = contextvars.Context(), contextvars.Context()  # as two greenlets have
    with TraceRecorder() as recorder:
        frame = first.run(tracer.enter_node, "a")
        time.sleep(0.001)
        second.run(tracer.enter_node, "b")
        time.sleep(0.001)
        first.run(tracer.leave, frame)
        time.sleep(0.001)
    recorder.save(tmp_path / "t.json")
    assert [(s["name"], s["tid"]) for s in read_slices(tmp_path / "t.json")] == [("a", 1), ("b", 2)]
    assert "MainThread (2)" in (tmp_path / "t.json").read_text()


def test_the_oldest_slices_are_dropped_and_counted(tmp_path):
    with TraceRecorder(limit=3) as recorder, tracer.enter_evaluator("outer"):
        for number in range(10):
            tracer.leave(tracer.enter_node(number))
    recorder.save(tmp_path / "t.json")
    assert read_slices(tmp_path / "t.json")[0]["name"] == "outer"
    assert json.loads((tmp_path / "t.json").read_text())["otherData"] == {"dropped": 8}


def test_check_marks_the_frames_of_a_collected_fault(tmp_path):
    assert (
        main(["check", str(CASES / "onnx/function_second_call.onnxtxt"), "--trace", f"{tmp_path}/t.json"])
        == 1
    )
    failed = [s["name"] for s in read_slices(tmp_path / "t.json") if s["args"].get("failed")]
    assert failed == ["main", "second", "Residual", "add"]
    assert (tmp_path / "t.json").read_text().count('"ph": "i", "name": "failed"') == len(failed)
