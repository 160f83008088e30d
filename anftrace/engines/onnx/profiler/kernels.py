"""From onnxruntime's profile events to the time of each kernel, and back to the model's nodes."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto, NodeProto

from anftrace import Value
from anftrace.engines.onnx.file.locations import addressed_nodes
from anftrace.engines.onnx.profiler.running import Recording
from anftrace.telemetry import ProfileEvent

_SUFFIX = "_kernel_time"
_MOST_FUSED = 4


@dataclass
class Timing:
    first: ProfileEvent
    inputs: tuple[Value, ...]
    times: list[int]  # in each run, without that of the kernels inside
    calls: int = 0
    outputs: dict[tuple[Value, ...], None] = field(default_factory=dict)  # each form that was seen


def timed_events(recording: Recording, warmup: int) -> tuple[list[ProfileEvent], dict[str, Timing], int]:
    """The events after the warm-up, each kernel's own time in them, and how many runs they hold."""
    runs = sorted((e["ts"], e["ts"] + e["dur"]) for e in recording.events if e["name"] == "model_run")[
        warmup:
    ]
    # Past a million events onnxruntime records no more, and the run that it stops in is not whole.
    raw = [e for e in recording.events if runs and runs[0][0] <= e["ts"] <= runs[-1][1]]
    events = {id(e): _event(e, recording.began) for e in raw}
    timings: dict[str, Timing] = {}
    enclosing: dict[int, list[tuple[int, Timing]]] = {}
    kernels = [e for e in reversed(raw) if e["cat"] == "Node" and e["name"].endswith(_SUFFIX)]
    for e in sorted(kernels, key=lambda e: (e["ts"], -e["dur"])):
        event, arguments = events[id(e)], e["args"]
        if event.name not in timings:
            timings[event.name] = Timing(event, _values(arguments.get("input_type_shape")), [0] * len(runs))
        timing, run = timings[event.name], bisect.bisect_right(runs, e["ts"], key=lambda run: run[0]) - 1
        timing.times[run] += e["dur"]
        timing.calls += 1
        timing.outputs[_values(arguments.get("output_type_shape"))] = None
        around = enclosing.setdefault(e["tid"], [])
        while around and around[-1][0] < e["ts"] + max(e["dur"], 1):
            around.pop()
        if around:
            around[-1][1].times[run] -= e["dur"]
        around.append((e["ts"] + e["dur"], timing))
    return list(events.values()), timings, len(runs)


def _event(raw: Mapping[str, Any], began: int) -> ProfileEvent:
    name, arguments = raw["name"], raw.get("args", {})
    times = began + raw["ts"], raw["dur"], raw["pid"], raw["tid"]
    if raw["cat"] != "Node" or not name.endswith(_SUFFIX):
        return ProfileEvent("session", name, *times)
    return ProfileEvent(
        "node", name.removesuffix(_SUFFIX), *times, arguments["op_name"], arguments["provider"]
    )


def _values(listed: list[dict[str, list[int]]] | None) -> tuple[Value, ...]:
    return tuple(Value(dtype, shape) for entry in listed or () for dtype, shape in entry.items())


def map_back(
    original: ModelProto, ran: ModelProto, kernels: Iterable[str], *, is_optimized: bool
) -> dict[str, str]:
    """For the nodes that ran, by name, the model's node that each stands for."""
    _name_expansions(ran, kernels)
    nodes = {node.name: node for _, node in addressed_nodes(original)}
    maker = {output: node for node in nodes.values() for output in node.output if output}
    mapped = {name: name for name in nodes}
    for _, kernel in reversed(list(addressed_nodes(ran))):
        # A fused node keeps the last of its outputs' names, or is named after it.
        clues = [*kernel.output, kernel.name.removesuffix("_nchwc")] if is_optimized else kernel.output
        last = nodes.get(kernel.name) or next((maker[clue] for clue in clues if clue in maker), None)
        if last is None or (is_optimized and kernel.op_type.startswith("Reorder")):
            continue
        mapped[kernel.name] = (_main_part(last, kernel.op_type, maker) if is_optimized else last).name
        if not is_optimized:  # What an operator was expanded into belongs to the node that it feeds.
            for name in filter(None, kernel.input):
                maker.setdefault(name, last)
    return mapped


def _name_expansions(ran: ModelProto, kernels: Iterable[str]) -> None:
    """The parts of an expanded operator have no names. Their kernels are numbered in order: `Tanh_3`."""
    unnamed: dict[str, list[NodeProto]] = {}
    named = set()
    for _, node in addressed_nodes(ran):
        named.add(node.name)
        if not node.name:
            unnamed.setdefault(node.op_type, []).append(node)
    numbered = [name for name in kernels if name not in named and name.rpartition("_")[2].isdecimal()]
    numbered.sort(key=lambda name: int(name.rpartition("_")[2]))
    for operator, nodes in unnamed.items():
        names = [name for name in numbered if name.rpartition("_")[0] == operator]
        for node, name in zip(nodes, names) if len(nodes) == len(names) else ():
            node.name = name


def _main_part(last: NodeProto, operator: str, maker: Mapping[str, NodeProto]) -> NodeProto:
    """Of the nodes fused into a kernel, the one that it is named for: the Conv, not the Relu after it."""
    node: NodeProto | None = last
    for _ in range(_MOST_FUSED):
        if node is None or node.op_type == operator.removeprefix("Fused"):
            return node or last
        node = maker.get(node.input[0]) if node.input else None
    return last
