"""What the hooks cost a healthy run: time beside two empty calls, memory, and what an import loads."""

import gc
import importlib.util
import subprocess
import sys
import timeit
import tracemalloc
import weakref

from anftrace import Tracer

PAIRS = 1_000_000
WAYS = {
    "two empty calls": "nothing(node); nothing(node)",
    "enter_node, leave()": "tracer.enter_node(node); tracer.leave()",
    "enter_node, leave(frame)": "tracer.leave(tracer.enter_node(node))",
    "with enter_node": "with tracer.enter_node(node): pass",
    "enter_evaluator, leave()": "tracer.enter_evaluator(node); tracer.leave()",
    "with enter_evaluator": "with tracer.enter_evaluator(node): pass",
}


class Node:
    pass


def nothing(node: Node) -> None:
    pass


def time_ratios() -> None:
    names = {"tracer": Tracer(), "node": Node(), "nothing": nothing}
    ways = dict(WAYS)
    if importlib.util.find_spec("opentelemetry.sdk"):
        from opentelemetry.sdk.trace import TracerProvider

        names["spans"] = TracerProvider().get_tracer("benchmark")
        ways["an OpenTelemetry span"] = "with spans.start_as_current_span('node'): pass"
    timers = {
        way: timeit.Timer(code, "gc.enable()", globals=names | {"gc": gc}) for way, code in ways.items()
    }
    best = dict.fromkeys(ways, float("inf"))
    with Tracer().enter_evaluator(Node()):
        for _ in range(200):  # Short turns, so that each way meets a quiet moment.
            for way, timer in timers.items():
                best[way] = min(best[way], timer.timeit(1000) / 1000)
    for way, seconds in best.items():
        print(f"{way:28} {seconds * 1e9:7.0f} ns  {seconds / best['two empty calls']:6.1f}x")


def memory() -> None:
    tracer, alive = Tracer(), weakref.WeakSet()
    gc.disable()  # Nothing may wait for the collector.
    tracemalloc.start()
    with tracer.enter_evaluator("graph"):
        before = tracemalloc.get_traced_memory()[0]
        for count in range(PAIRS):
            with tracer.enter_node(node := Node(), node):
                if count % 10_000 == 0:
                    alive.add(node)
        del node
        grown = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    gc.enable()
    print(f"after {PAIRS:,} pairs: {grown:,} more bytes, {len(alive)} of the engine's objects alive")


def imports() -> None:
    def seconds(code: str) -> float:
        return min(timeit.repeat(lambda: subprocess.run([sys.executable, "-c", code], check=True), number=1))

    ours, peer = seconds("import anftrace"), seconds("import asyncio")
    print(f"import anftrace: {ours * 1000:.0f} ms, {ours / peer:.1f}x import asyncio")


if __name__ == "__main__":
    time_ratios()
    memory()
    imports()
