"""The stack across threads, tasks, generators and processes."""

import asyncio
import contextvars
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import toy

from anftrace import Tracer, bind, capture, clear, format_text, resume, stack

tracer = Tracer()


def live():
    return [frame.obj for frame in stack()]


def wheres(error):
    return [([call.name for call in d.stack], d.node.name) for d in capture(error).diagnostics]


def work(name="n"):
    with tracer.enter_evaluator("worker", threading.Lock()), tracer.enter_node(name):
        raise TypeError("bad")


def test_each_thread_has_its_own_stack():
    barrier = threading.Barrier(4, timeout=60)

    def look(number):
        with tracer.enter_node(number):
            barrier.wait()
            seen = live()
            barrier.wait()
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(look, range(4))) == [[0], [1], [2], [3]]


def test_clear_spares_other_threads():
    with tracer.enter_node("n"), ThreadPoolExecutor(1) as pool:
        pool.submit(bind(clear)).result()
        assert live() == ["n"]


def test_bind_lends_the_stack_and_leaves_the_worker_clean():
    def careless():
        tracer.enter_node("never left")
        return live()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(live).result()
        with tracer.enter_evaluator("f"):
            bound = bind(careless)
        assert pool.submit(bound).result() == ["f", "never left"]
        assert pool.submit(live).result() == []


@pytest.mark.parametrize("wrap", [bind, lambda fn: fn])
def test_an_error_from_a_thread_joins_the_waiting_stack_once(wrap):
    with ThreadPoolExecutor(1) as pool, pytest.raises(TypeError) as caught, tracer.enter_evaluator("f"):
        try:
            pool.submit(wrap(work)).result()
        except TypeError as error:
            assert wheres(error) == [(["f", "worker"], "n")]
            raise
    assert wheres(caught.value) == [(["f", "worker"], "n")]


def test_interleaved_tasks_each_see_their_own_stack():
    async def look(number):
        with tracer.enter_node(number):
            await asyncio.sleep(0)
            return live()

    async def main():
        with tracer.enter_evaluator("f"):
            return await asyncio.gather(*map(look, range(100)))

    assert asyncio.run(main()) == [["f", number] for number in range(100)]


def test_bind_holds_across_awaits():
    async def look():
        await asyncio.sleep(0)
        return live()

    with tracer.enter_evaluator("f"):
        bound = bind(look)
    assert asyncio.run(bound()) == ["f"]


def test_a_task_group_gives_a_diagnostic_per_task():
    async def task(name):
        work(name)

    async def main():
        with tracer.enter_evaluator("f"):
            async with asyncio.TaskGroup() as group:
                group.create_task(task("a"))
                group.create_task(task("b"))

    with pytest.raises(ExceptionGroup) as caught:
        asyncio.run(main())
    assert wheres(caught.value) == [(["f", "worker"], "a"), (["f", "worker"], "b")]


def steps(name):
    with tracer.enter_evaluator(name) as frame:
        pass
    for node in ("first", "second"):
        with resume(frame), tracer.enter_node(node):
            seen = live()
        yield seen
    with resume(frame):
        tracer.enter_node("last")
        raise TypeError


def test_interleaved_generators_resume_their_own_frames():
    with tracer.enter_evaluator("main"):
        one, other = steps("f"), steps("g")
        assert [next(one), next(other)] == [["main", "f", "first"], ["main", "g", "first"]]
        assert live() == ["main"]
    assert next(one) == ["main", "f", "second"]
    with pytest.raises(TypeError) as caught:
        next(one)
    assert wheres(caught.value) == [(["main", "f"], "last")]
    assert live() == []


def test_a_frame_left_while_resumed_stays_left():
    frame = tracer.enter_evaluator("f")
    with resume(frame):
        tracer.leave(frame)
    assert live() == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_an_error_from_a_process_pool_keeps_its_report(method, tmp_path):
    script = f"import toy; raise toy.mlp_failure({str(tmp_path)!r})"
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        with pytest.raises(TypeError) as first, tracer.enter_evaluator("first"):
            pool.submit(exec, script, {}).result()
        with pytest.raises(TypeError) as second, tracer.enter_evaluator("second"):
            pool.submit(exec, script, {}).result()
    (tmp_path / "mlp.py").unlink()
    assert wheres(first.value) == [(["first", "model", "block", "dense"], "matmul")]
    assert wheres(second.value) == [(["second", "model", "block", "dense"], "matmul")]
    text = format_text(capture(second.value))
    assert text.startswith("error[shape.matmul]: inner dimensions differ")
    assert "return dense(h, w2.T)" in text


def test_an_error_pickles_though_its_frames_do_not():
    with pytest.raises(TypeError) as caught:
        work()
    with pytest.raises(TypeError) as relayed, tracer.enter_evaluator("relay"):
        raise pickle.loads(pickle.dumps(caught.value))
    arrived = pickle.loads(pickle.dumps(relayed.value))
    assert arrived.args == ("bad",)
    assert wheres(arrived) == [(["relay", "worker"], "n")]


def test_pickling_loses_nothing_of_the_report(tmp_path):
    error = toy.mlp_failure(tmp_path)
    assert capture(pickle.loads(pickle.dumps(error))) == capture(error)


@pytest.mark.parametrize("leave", [Tracer.leave, lambda _, frame: frame.__exit__(None, None, None)])
def test_a_frame_can_be_left_in_a_copy_of_its_context_and_again_once_resumed(leave):
    tracer = Tracer()
    with tracer.enter_evaluator("graph") as graph:
        frame = tracer.enter_node("node")
        assert contextvars.copy_context().run(lambda: leave(tracer, frame) or stack()) == [graph]
        assert stack() == [graph, frame]
        leave(tracer, frame)
        with resume(frame):
            leave(tracer, frame)
            assert stack() == [graph]


def test_the_members_of_a_pickled_group_keep_their_own_nodes():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ExceptionGroup) as caught, tracer.enter_evaluator("f"):
        errors = [pool.submit(bind(work), "bound").exception(), pool.submit(work, "apart").exception()]
        raise ExceptionGroup("", errors) from errors[0]
    expected = [(["f", "worker"], "bound"), (["f", "worker"], "apart")]
    assert wheres(caught.value) == wheres(pickle.loads(pickle.dumps(caught.value))) == expected


def test_a_pickled_wrapper_keeps_the_report_of_its_cause(tmp_path):
    with pytest.raises(RuntimeError) as caught, tracer.enter_evaluator("main"):
        raise RuntimeError("cannot compile") from toy.mlp_failure(tmp_path)
    [here] = capture(caught.value).diagnostics
    [there] = capture(pickle.loads(pickle.dumps(caught.value))).diagnostics
    assert (there.code, there.stack, there.origins) == ("shape.matmul", here.stack, here.origins)
    assert there.message == "cannot compile"
    assert there.notes == ("raised from TypeError: inner dimensions differ: 128 vs 10",)
