"""Random enters, leaves, raises and catches in real threads and tasks, against a list per actor."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from anftrace import Tracer, capture, stack

tracer = Tracer()
actors = st.integers(0, 3)


class Task:
    """One asyncio task that runs whatever it is handed, and sleeps in between."""

    def __init__(self, loop):
        self.loop, self.jobs = loop, asyncio.Queue()
        self.task = loop.create_task(self.serve())

    async def serve(self):
        while job := await self.jobs.get():
            function, future = job
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    def run(self, function):
        future = self.loop.create_future()
        self.jobs.put_nowait((function, future))
        return self.loop.run_until_complete(future)

    def close(self):
        self.jobs.put_nowait(None)
        self.loop.run_until_complete(self.task)


class Thread(ThreadPoolExecutor):
    def run(self, function):
        return self.submit(function).result()

    def close(self):
        self.shutdown()


def unwind(error, exits):
    """Raise `error` through frames, outermost first, each left in its own style."""
    if not exits:
        raise error
    (frame, style), *inner = exits
    if style == "with":
        with frame:
            unwind(error, inner)
    try:
        unwind(error, inner)
    finally:
        if style == "finally":
            tracer.leave(frame)


class Stacks(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.actors = [Thread(1), Thread(1), Task(self.loop), Task(self.loop)]
        self.models = [[] for _ in self.actors]
        self.names = map(str, itertools.count())
        self.failures = []

    def teardown(self):
        for actor in self.actors:
            actor.close()
        self.loop.close()

    @rule(who=actors, hooks=st.lists(st.sampled_from(["enter_evaluator", "enter_node"]), max_size=4))
    def enter(self, who, hooks):
        for hook in hooks:
            frame = self.actors[who].run(lambda hook=hook: getattr(tracer, hook)(next(self.names)))
            self.models[who].append(frame)

    @rule(who=actors, by_name=st.booleans(), while_handling=st.booleans())
    def leave(self, who, by_name, while_handling):
        if not self.models[who]:
            return
        frame = self.models[who].pop()

        def leave():
            if while_handling:
                try:
                    raise KeyError
                except KeyError as error:
                    tracer.leave(tracer.enter_node("cleanup"))
                    self.failures.append((error, []))
            tracer.leave(frame if by_name else None)

        self.actors[who].run(leave)

    @rule(who=actors, styles=st.lists(st.sampled_from(["with", "finally", "skip"]), max_size=4))
    def raise_and_catch(self, who, styles):
        model, error = self.models[who], TypeError()
        if not model:
            return
        exits = list(zip(reversed(model), [*styles[: len(model) - 1], "with"]))[::-1]

        def catch():
            try:
                unwind(error, exits)
            except TypeError:
                return capture(error)

        self.check(self.actors[who].run(catch), model)
        self.failures.append((error, model.copy()))
        del model[-len(exits) :]

    @staticmethod
    def check(report, frames):
        (diagnostic,) = report.diagnostics
        evaluators = [frame.obj for frame in frames if frame.kind == "evaluator"]
        nodes = [frame.obj for frame in frames if frame.kind == "node"]
        assert [call.name for call in diagnostic.stack] == evaluators
        assert (diagnostic.node and diagnostic.node.name) == (nodes or evaluators or [None])[-1]

    @invariant()
    def each_sees_its_own_frames(self):
        assert [actor.run(stack) for actor in self.actors] == self.models
        assert stack() == []

    @invariant()
    def failures_keep_their_stack(self):
        for error, frames in self.failures[-2:]:
            self.check(capture(error), frames)


TestStacks = Stacks.TestCase
