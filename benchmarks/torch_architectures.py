"""`check` on Hugging Face models with a size made wrong, judged by real PyTorch.

Usage: python benchmarks/torch_architectures.py [--seed N] [-v] [NAME]...
"""

import argparse
import copy
import inspect
import os
import random
import re
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from architectures import architectures
from torch import nn

from anftrace import Diagnostic, Value, format_text
from anftrace.engines.torch import check

Inputs = dict[str, Any]
TORCH = os.path.dirname(torch.__file__) + os.sep
ENDS = ("input", "weight", "constant")
LAYERS = {
    nn.Linear: ("in_features", "out_features"),
    nn.Conv2d: ("in_channels",),
    nn.Conv1d: ("in_channels",),
}
DTYPES = {"f32": torch.float32, "i64": torch.int64}


def failing_line(model: nn.Module, inputs: Inputs) -> tuple[str, int | None] | None:
    """The innermost line outside PyTorch at which a real call fails."""
    try:
        with torch.no_grad():
            model(**inputs)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(TORCH)]
        return frames[-1].filename, frames[-1].lineno
    return None


def with_argument(model: nn.Module, paths: list[str], argument: str, value: int) -> nn.Module:
    """A copy in which these layers are built again, by the recipe that they print."""
    model = copy.deepcopy(model)
    for path in paths:
        args, kwargs = eval(
            repr(old := model.get_submodule(path)), {type(old).__name__: lambda *a, **k: (a, k)}
        )
        given = inspect.signature(type(old)).bind(*args, **kwargs).arguments
        model.set_submodule(path, type(old)(**given | {argument: value}).eval())
    return model


def resized(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """With its own values, repeated or cut."""
    if len(shape) != tensor.dim():
        return tensor.flatten()[:1].expand(shape).clone()
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor


def wrong_weights(model: nn.Module, inputs: Inputs, rng: random.Random) -> Iterator[tuple[str, Any, Inputs]]:
    layers = [(path, layer) for path, layer in model.named_modules() if type(layer) in LAYERS]
    for path, layer in rng.sample(layers, len(layers)):
        argument = rng.choice(LAYERS[type(layer)])
        value = getattr(layer, argument) + getattr(layer, "groups", 1) * rng.choice([1, 3, 8])
        yield f"{path}.{argument}={value}", with_argument(model, [path], argument, value), inputs


def wrong_inputs(model: nn.Module, inputs: Inputs, rng: random.Random) -> Iterator[tuple[str, Any, Inputs]]:
    axes = [(name, axis) for name, x in inputs.items() if torch.is_tensor(x) for axis in range(x.dim())]
    for name, axis in rng.sample(axes, len(axes)):
        shape = list(inputs[name].shape)
        shape[axis] += rng.choice([-1, 1, 2])
        yield f"{name}={shape}", model, inputs | {name: resized(inputs[name], shape)}


def helped(advice: str, model: nn.Module, inputs: Inputs) -> tuple[nn.Module, Inputs]:
    if edit := re.fullmatch(r"passes with (\w+)=(\d+) in `(.*)`( and the \d+ like it)?", advice):
        pattern = re.sub(r"\b\d+(?=\.)", r"\\d+", edit[3]) if edit[4] else edit[3]
        old = getattr(model.get_submodule(edit[3]), edit[1])
        layers = [(path, layer) for path, layer in model.named_modules() if re.fullmatch(pattern, path)]
        paths = [path for path, layer in layers if getattr(layer, edit[1], None) == old]
        return with_argument(model, paths, edit[1], int(edit[2])), inputs
    specs = {name: Value.parse(spec) for name, spec in re.findall(r"(\w+)=(\w+\[[\d,]*\])", advice)}
    return model, inputs | {
        n: resized(inputs[n], list(v.shape)).to(DTYPES[v.dtype]) for n, v in specs.items()
    }


def judged(
    fault: Diagnostic, line: tuple[str, int | None], model: nn.Module, inputs: Inputs
) -> Iterator[str]:
    location = fault.node.location
    yield "right line" if location and (location.file, location.line) == line else "WRONG LINE"
    steps = [step for origin in fault.origins for step in origin.steps]
    is_lost = any(step.effect == "unknown" and step.op not in ENDS for step in steps)
    yield "whole origins" if steps and not is_lost else "LOST ORIGINS"
    for advice in fault.help.split("\n\n") if fault.help else ():
        yield "FAILING HELP" if failing_line(*helped(advice, model, inputs)) else "working help"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-v", action="store_true", help="print the reports that fall short")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    tally: Counter[str] = Counter()

    def trial(title: str, model: nn.Module, inputs: Inputs) -> bool:
        """Whether the call really fails."""
        line, report = failing_line(model, inputs), check(model, inputs)
        faults = [d for d in report.diagnostics if d.severity == "error"]
        if line is None:
            found = ["runs", {"ok": "called ok", "error": "FALSE ERROR"}.get(report.verdict, "UNDECIDED")]
        else:
            found = ["fails", *(judged(faults[0], line, model, inputs) if faults else ["MISSED"])]
        tally.update(found)
        if shortfalls := [word for word in found if word.isupper()]:
            print(title, *shortfalls, sep="; ", flush=True)
            print(line, format_text(report), sep="\n") if options.v else None
        return line is not None

    for name, model, inputs in architectures(options.names):
        tally["architectures"] += 1
        if trial(name, model, inputs):
            raise SystemExit(f"{name} doesn't run as it is: {failing_line(model, inputs)}")
        rng = random.Random(f"{options.seed} {name}")
        for mutants in (wrong_weights, wrong_inputs):
            any(trial(f"{name} {title}", *mutant) for title, *mutant in mutants(model, inputs, rng))
    print(*(f"{word}: {count}" for word, count in sorted(tally.items())), sep="\n")


if __name__ == "__main__":
    main()
