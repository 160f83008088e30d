import asyncio
import contextlib
import json
import threading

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
