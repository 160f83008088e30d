"""Check published models, and compare every shape that we state with the one that onnxruntime computes.

    pip install -e '.[bench]' && python benchmarks/onnx_published.py

It downloads about 270 MB, and exits with 1 on an error, an undecided node or a wrong shape.
"""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model

from anftrace.engines import onnx as engine
from anftrace.engines.onnx.file.model import load
from anftrace.engines.onnx.job import OnnxJob

Feed = dict[str, Any]
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXT = {name: np.ones((2, 7), np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}
PIPER = {"input": np.ones((1, 9), np.int64), "input_lengths": np.array([9]), "scales": np.ones(3, "f")}
KOKORO = {"input_ids": np.ones((1, 9), np.int64), "style": np.zeros((1, 256), "f"), "speed": np.ones(1, "f")}


def session(model: str | bytes, level: str, save_as: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath, options.log_severity_level = save_as, 3
    return onnxruntime.InferenceSession(model, options)


def models(folder: Path) -> Iterator[tuple[str, str, Feed]]:
    scratch = str(folder / "model.onnx")
    for name, file in (("MiniLM", "model.onnx"), ("MiniLM, quantised", "model_quantized.onnx")):
        path = hf_hub_download(MINILM, f"onnx/{file}")
        yield name, path, TEXT
        session(path, "ENABLE_EXTENDED", scratch)
        yield f"{name}, optimised", scratch, TEXT
    plain = hf_hub_download(MINILM, "onnx/model.onnx")
    optimize_model(plain, "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(scratch)
    yield "MiniLM, transformers optimizer", scratch, TEXT
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    yield "Piper", hf_hub_download("rhasspy/piper-voices", voice), PIPER
    kokoro = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    yield "Kokoro, quantised", kokoro, KOKORO


def compare(model: onnx.ModelProto, feed: Feed) -> Counter[str]:
    """Count the main graph's tensors by how our type stands to the computed one."""
    with OnnxJob(load(model)) as job:
        types = {name: wire[2] for name, wire in job.walk(job.bind(feed))[1].values.items()}
    names = [name for node in model.graph.node for name in node.output if name and not types[name].container]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    counts: Counter[str] = Counter()
    for name, array in zip(names, session(model.SerializeToString(), "DISABLE_ALL").run(names, feed)):
        dtype, shape = types[name][:2]
        fits = shape is None or (
            len(shape) == array.ndim and all(a == b for a, b in zip(shape, array.shape) if isinstance(a, int))
        )
        if not fits or dtype not in (0, onnx.helper.np_dtype_to_tensor_dtype(array.dtype)):
            counts["wrong"] += 1
            print(f"{name}: inferred {types[name]}, computed {array.dtype}{array.shape}", file=sys.stderr)
        else:
            counts["exact" if shape == array.shape else "no rank" if shape is None else "partial"] += 1
    return counts


def main() -> int:
    columns, has_failed = ("exact", "partial", "no rank", "wrong"), False
    print(
        "| model | nodes | com.microsoft | as declared | fixed inputs | warnings |", " | ".join(columns), "|"
    )
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, path, feed in models(Path(folder)):
            model = onnx.load(path)
            reports = engine.check(model), engine.check(model, feed)
            verdicts, counts = [report.verdict for report in reports], compare(model, feed)
            fused = sum(node.domain == "com.microsoft" for node in model.graph.node)
            warnings = [d.code for d in reports[0].diagnostics if d.severity == "warning"]
            row = [name, len(model.graph.node), fused, *verdicts, ", ".join(warnings) or "none"]
            print("|", " | ".join(map(str, [*row, *(counts[column] for column in columns)])), "|")
            has_failed |= verdicts != ["ok", "ok"] or counts["wrong"] > 0
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
