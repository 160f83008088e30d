"""How time and memory grow: a fault at the end of a long ONNX graph, many faults, and a very deep stack."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anftrace

# The peak memory of a process of its own, less what loading the libraries takes. Linux only.
MEASURE = """
import re, sys, time, anftrace
from anftrace.engines import onnx
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
onnx.check(sys.argv[2])
memory, started = peak(), time.perf_counter()
report = onnx.check(sys.argv[1])
lines = anftrace.format_text(report).count("\\n")
anftrace.dump(report, sys.argv[1] + ".svg")
print(time.perf_counter() - started, (peak() - memory) / 1024, lines)
"""
CHAINS = {"passes the size on": ("Relu", {}), "moves it": ("Transpose", {"perm": [1, 0]})}


def save_chain(path: Path, length: int, op: str, attributes: dict[str, list[int]]) -> None:
    from onnx import TensorProto, helper, save

    nodes = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], f"n{i}", **attributes) for i in range(length)]
    nodes.append(helper.make_node("MatMul", [f"v{length}", "w"], ["y"], "last"))
    shapes = {"v0": [4, 8], "w": [9, 2], "y": None}
    *inputs, output = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
    save(helper.make_model(helper.make_graph(nodes, "chain", inputs, [output])), path)


def long_graphs(folder: Path) -> None:
    for name, (op, attributes) in CHAINS.items():
        found = []
        save_chain(folder / "warm.onnx", 2, op, attributes)
        for length in (20_000, 200_000):
            save_chain(folder / "chain.onnx", length, op, attributes)
            command = [sys.executable, "-c", MEASURE, folder / "chain.onnx", folder / "warm.onnx"]
            runs = [[*map(float, subprocess.check_output(command).split())] for _ in range(3)]
            found.append(min(runs))
            print("{:,} nodes, each {}: {:.2f} s, {:.0f} MB, {:.0f} lines".format(length, name, *found[-1]))
        print(f"  time {found[1][0] / found[0][0]:.1f}x, memory {found[1][1] / found[0][1]:.1f}x")


def many_faults(count: int, *, along_a_chain: bool) -> float:
    """The processor time of a check, its text and its JSON."""
    import onnx.parser

    from anftrace.engines.onnx import check

    inputs = "".join(f"float[2,3] t{i}, " for i in range(1 if along_a_chain else count))
    links = [f"t{i + 1} = Relu(t{i})" for i in range(count)] if along_a_chain else []
    nodes = "\n".join([*links, *(f"y{i} = Add(t{i}, w)" for i in range(count))])
    head = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{head} main ({inputs}float[2,4] w) => (y0) {{ {nodes} }}")
    started = time.process_time()
    report = check(model)
    anftrace.format_text(report)
    report.to_json()
    return time.process_time() - started


def floods() -> None:
    for name, along_a_chain in (("along a chain", True), ("one for each input", False)):
        few, many = (
            min(many_faults(n, along_a_chain=along_a_chain) for _ in range(2)) for n in (1000, 10_000)
        )
        print(f"10,000 faults, {name}: {many:.2f} s; {many / few:.1f}x the time of 1,000")


def deep_stack(depth: int) -> tuple[float, int]:
    class Lines(anftrace.Adapter):
        def location(self, obj: int, ctx: None) -> anftrace.Location:
            return anftrace.Location(__file__, obj + 1)

    tracer, started = anftrace.Tracer(Lines()), time.perf_counter()
    try:
        with tracer.enter_evaluator(0):
            for level in range(1, depth):
                (tracer.enter_node if level % 2 else tracer.enter_evaluator)(level % 6)
            raise ValueError("too deep")
    except ValueError as error:
        text = anftrace.format_text(anftrace.capture(error))
    return time.perf_counter() - started, text.count("\n")


def deep_stacks() -> None:
    shallow, deep = (min(deep_stack(depth) for _ in range(3)) for depth in (10_000, 100_000))
    print(f"100,000 frames: {deep[0]:.2f} s, {deep[1]} lines; {deep[0] / shallow[0]:.1f}x the time of 10,000")


if __name__ == "__main__":
    deep_stacks()
    floods()
    with tempfile.TemporaryDirectory() as name:
        long_graphs(Path(name))
