"""Calls from PyTorch's own tests of its operators and modules, and mutants of them. The CPU is the judge."""

import contextlib
import copy
import itertools
import random
import warnings
from typing import Any, NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from anftrace.engines.torch import check

SAMPLES, MUTANTS, ERRORS = 2, 3, 4  # for an operator, for a sample, for an operator
DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)
SUBJECTS = {op.full_name: op for op in op_db if "jiterator" not in op.name and op.supported_dtypes("cpu")}
SUBJECTS |= {module.name: module for module in module_db}


class Trial(NamedTuple):
    subject: str
    function: Any
    arguments: Any  # by position and by name

    def __str__(self):
        shown = tree_map_only(torch.Tensor, lambda t: f"{str(t.dtype)[6:]}{list(t.shape)}", self.arguments)
        return f"{self.subject} {shown}".replace("'", "")[:200]

    def call(self, tensors):
        tensors = iter(tensors)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(tensors), self.arguments)
        return self.function(*args, **kwargs)

    @property
    def tensors(self):
        return [leaf for leaf in tree_flatten(self.arguments)[0] if isinstance(leaf, torch.Tensor)]


def trials(subject, seed):
    rng, info = random.Random(f"{subject} {seed}"), SUBJECTS[subject]
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        found = (_of_module if hasattr(info, "module_cls") else _of_operator)(info)
    samples, errors = (
        [t for t in (Trial(subject, *call) for call in calls) if _is_dense(t)] for calls in found
    )
    samples = rng.sample(samples, min(len(samples), SAMPLES))
    mutants = [_mutant(sample, rng) for sample in samples if sample.tensors for _ in range(MUTANTS)]
    return samples + mutants + rng.sample(errors, min(len(errors), ERRORS))


def _is_dense(trial):
    return all(tensor.layout == torch.strided and tensor.is_cpu for tensor in trial.tensors)


def _of_operator(op):
    dtypes = op.supported_dtypes("cpu")
    dtype = next((dtype for dtype in DTYPES if dtype in dtypes), min(dtypes, key=str))
    samples = itertools.islice(op.sample_inputs("cpu", dtype), 40)
    errors = [error.sample_input for error in op.error_inputs("cpu")] if op.error_inputs_func else []
    return [[(op.op, ((s.input, *s.args), s.kwargs)) for s in group] for group in (samples, errors)]


def _of_module(info):
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}
    samples = info.module_inputs_func(info, **options)[:20]
    errors = info.module_error_inputs_func(info, **options) if info.module_error_inputs_func else []
    errors = [error.module_error_input for error in errors if error.error_on.name == "FORWARD_ERROR"]

    def call(sample):
        made, given = sample.constructor_input, sample.forward_input
        return info.module_cls(*made.args, **made.kwargs), (given.args, given.kwargs)

    return [[call(sample) for sample in group if sample.forward_input] for group in (samples, errors)]


def _mutant(trial, rng):
    """With one size, rank, dtype or integer argument changed."""
    leaves, layout = tree_flatten(trial.arguments)
    index = rng.choice(
        [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) or type(leaf) is int]
    )
    leaf = leaves[index]
    if type(leaf) is int:
        leaves[index] = leaf + rng.choice((-3, -1, 1, 3))
    elif (change := rng.choice(("size", "size", "rank", "dtype"))) == "dtype":
        with warnings.catch_warnings(action="ignore"):
            leaves[index] = leaf.to(rng.choice([dtype for dtype in DTYPES if dtype != leaf.dtype]))
    else:
        shape = list(leaf.shape)
        axis = rng.randrange(len(shape) or 1)
        if change == "size" and shape:
            shape[axis] = rng.choice(
                [n for n in (1, shape[axis] - 1, shape[axis] + 1) if 0 < n != shape[axis]]
            )
        elif shape and rng.random() < 0.5:
            del shape[axis]
        else:
            shape.insert(axis, rng.choice((1, 2)))
        values = leaf.flatten() if leaf.numel() else leaf.new_zeros(1)
        leaves[index] = values[torch.arange(torch.Size(shape).numel()) % len(values)].reshape(shape)
    return trial._replace(arguments=tree_unflatten(leaves, layout))


def _refusal(trial, tensors):
    try:
        with warnings.catch_warnings(action="ignore"):
            if isinstance(trial.function, torch.nn.Module):
                trial = trial._replace(function=copy.deepcopy(trial.function))
            trial.call([tensor.clone() for tensor in tensors])
    except Exception as error:
        return str(error).strip().partition("\n")[0][:140] or type(error).__name__
    return None


def _other_values(tensors):
    """Zeros, ones, and with identity matrices for the floats."""
    for fill in (torch.zeros_like, torch.ones_like):
        yield [fill(tensor) for tensor in tensors]
        with contextlib.suppress(RuntimeError):
            yield [
                torch.eye(*t.shape[-2:], dtype=t.dtype).expand_as(t)
                if t.is_floating_point() and t.dim() > 1
                else fill(t)
                for t in tensors
            ]


def judge(trial):
    """What PyTorch did, our verdict, and why. Each stands if the process dies before the next."""
    yield "crashes PyTorch", "not checked", ""
    tensors = trial.tensors
    refusal = _refusal(trial, tensors)
    real = "runs" if refusal is None else "refused"
    if refusal and not all(_refusal(trial, others) for others in _other_values(tensors)):
        real = "refused for its values"
    yield real, "crash", ""
    # The check is given types alone, so that it can't find a refusal by making the very same call.
    specs = [torch.empty_like(t, device="meta").requires_grad_(t.requires_grad) for t in tensors]
    try:
        report = check(lambda *given: trial.call(given), specs)
    except Exception as error:
        yield real, "crash", repr(error)[:140]
    else:
        said = [diagnostic.message[:140] for diagnostic in report.diagnostics]
        yield real, report.verdict, refusal or "".join(said[:1])
