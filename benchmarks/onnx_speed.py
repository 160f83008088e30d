"""Time `check` on a loaded model, beside ONNX's own inference and onnx-shape-inference.

    pip install -e '.[bench]' && python benchmarks/onnx_speed.py

Each contender is timed in a tight loop of its own, so all are warm, and a figure is the least CPU time of
several such loops. Only schemas and the list of kernels stay cached between checks.
"""

import copy
import gc
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx import helper
from onnx_shape_inference import infer_symbolic_shapes

from anftrace.engines import onnx as engine

ROUNDS = 5
SECONDS_PER_LOOP = 0.3
SIZES = (2, 7)  # for the first and the second axis of each input, where it has a name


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


def our_caches() -> list[Any]:
    """All but those of schemas and kernels."""
    return [
        value
        for name, module in list(sys.modules.items())
        if name.startswith("anftrace") and not name.endswith((".schema", ".runtime", ".kernels"))
        for value in vars(module).values()
        if hasattr(value, "cache_clear") and value.__module__ == name
    ]


def numbers(model: onnx.ModelProto) -> dict[str, int]:
    shapes = [info.type.tensor_type.shape.dim for info in model.graph.input]
    return {dim.dim_param: size for shape in shapes for dim, size in zip(shape, SIZES) if dim.dim_param}


def with_numbers(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose inputs and outputs have numbers in place of names."""
    fixed, dims = copy.deepcopy(model), numbers(model)
    for info in (*fixed.graph.input, *fixed.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            dim.dim_value = dims.get(dim.dim_param, dim.dim_value)
    return fixed


def least_seconds(function: Callable[[Any], object], prepare: Callable[[], object]) -> float:
    """Of calls in a tight loop. Making the argument is not counted."""
    times: list[float] = []
    while sum(times) < SECONDS_PER_LOOP or len(times) < 2:
        argument = prepare()
        start = time.process_time()
        function(argument)
        times.append(time.process_time() - start)
    return min(times)


def race(model: onnx.ModelProto, dims: dict[str, int] | None) -> list[float]:
    assert engine.check(model, dims=dims).verdict == "ok"
    caches = our_caches()

    def with_empty_caches() -> onnx.ModelProto:
        for cache in caches:
            cache.cache_clear()
        return model

    contenders = [
        (partial(engine.check, dims=dims), with_empty_caches),
        (partial(onnx.shape_inference.infer_shapes, strict_mode=True, data_prop=True), lambda: model),
        (infer_symbolic_shapes, lambda: onnx_ir.from_proto(model)),  # It works in place.
    ]
    rounds = [[least_seconds(*contender) for contender in contenders] for _ in range(ROUNDS)]
    return [min(column) for column in zip(*rounds)]


def unet() -> None:
    """A small model shows what a check costs beside its nodes. A fault adds the search for help."""
    model = onnx.load(Path(__file__).parent.parent / "samples/unet.onnx")
    infer = partial(onnx.shape_inference.infer_shapes, strict_mode=True, data_prop=True)
    for title, inputs in (("healthy", ["[1,3,64,64]"]), ("with names", None), ("failing", ["[1,3,65,64]"])):
        ours, native = (
            min(least_seconds(work, lambda: model) for _ in range(ROUNDS))
            for work in (partial(engine.check, inputs=inputs), infer)
        )
        print(f"the U-Net, {title}: {1000 * ours:.1f} ms, {ours / native:.0f} times infer_shapes")


def main() -> None:
    loaded = list(models())
    gc.collect()
    gc.freeze()  # Or each full collection would walk all of PyTorch, and charge it to whoever is running.
    unet()
    print("| model | sizes | nodes | check | infer_shapes | onnx-shape-inference ", end="")
    print("| check / infer_shapes | speed-up |")
    print("|---" * 8 + "|")
    for name, model in loaded:
        for sizes, target, dims in (
            ("numbers by `dims`", model, numbers(model)),
            ("numbers in the inputs", with_numbers(model), None),
            ("names", model, None),
        ):
            ours, native, symbolic = times = race(target, dims)
            figures = " | ".join(f"{1000 * taken:.1f} ms" for taken in times)
            ratios = f"{ours / native:.2f} | {symbolic / ours:.1f}"
            print(f"| {name} | {sizes} | {len(model.graph.node)} | {figures} | {ratios} |")


if __name__ == "__main__":
    main()
