"""Time `check` on a loaded model, beside ONNX's own inference and onnx-shape-inference.

    pip install -e '.[bench]' && python benchmarks/onnx_speed.py

Each figure is the least CPU time of several interleaved rounds. Only schemas stay cached between checks.
"""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnx_ir
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx import helper
from onnx_shape_inference import infer_symbolic_shapes

from anftrace.engines import onnx as engine

ROUNDS = 9


def chain(length: int) -> onnx.ModelProto:
    kinds = [("Relu", []), ("Add", ["bias"]), ("MatMul", ["weight"]), ("Tanh", [])]
    nodes = [
        helper.make_node(kinds[i % 4][0], [f"v{i}", *kinds[i % 4][1]], [f"v{i + 1}"], f"n{i}")
        for i in range(length)
    ]
    shapes = {"v0": ["N", 64], "bias": [64], "weight": [64, 64], f"v{length}": ["N", 64]}
    *inputs, output = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items())
    graph = helper.make_graph(nodes, "chain", inputs, [output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def small_bert(layers: int) -> onnx.ModelProto:
    config = transformers.BertConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=layers, num_attention_heads=4, intermediate_size=64
    )
    ids = torch.ones(2, 7, dtype=torch.int64)
    axes = {0: "batch", 1: "sequence"}
    program = torch.onnx.export(
        transformers.BertModel(config).eval(), (ids, ids.clone()), dynamic_shapes=(axes, axes), verbose=False
    )
    return program.model_proto


def models() -> Iterator[tuple[str, onnx.ModelProto]]:
    yield "chain", chain(10_000)
    yield "small BERT, 2 layers", small_bert(2)
    yield "small BERT, 12 layers", small_bert(12)
    yield "MiniLM, with weights", onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def forget() -> None:
    """Empty every cache of ours but those of schemas."""
    for name, module in list(sys.modules.items()):
        if name.startswith("anftrace") and not name.endswith((".schema", ".runtime")):
            for value in vars(module).values():
                if hasattr(value, "cache_clear") and value.__module__ == name:
                    value.cache_clear()


def seconds(function: Callable[..., object], *arguments: Any, **options: Any) -> float:
    gc.collect()
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def race(model: onnx.ModelProto) -> list[float]:
    assert engine.check(model).verdict == "ok"
    rounds = []
    for _ in range(ROUNDS):
        forget()
        ours = seconds(engine.check, model)
        native = seconds(onnx.shape_inference.infer_shapes, model, strict_mode=True, data_prop=True)
        # It works in place on a model of its own kind, whose making is not counted.
        rounds.append((ours, native, seconds(infer_symbolic_shapes, onnx_ir.from_proto(model))))
    return [min(column) for column in zip(*rounds)]


def main() -> None:
    loaded = list(models())
    gc.collect()
    gc.freeze()  # Or each full collection would walk all of PyTorch, and charge it to whoever is running.
    print("| model | nodes | check | infer_shapes | onnx-shape-inference | check / infer_shapes | speed-up |")
    print("|---" * 7 + "|")
    for name, model in loaded:
        ours, native, symbolic = times = race(model)
        figures = " | ".join(f"{1000 * taken:.1f} ms" for taken in times)
        print(
            f"| {name} | {len(model.graph.node)} | {figures} | {ours / native:.2f} | {symbolic / ours:.1f} |"
        )


if __name__ == "__main__":
    main()
