"""The program of the child process: load a small model, and run it on made-up data.

A line of JSON comes in and one goes out, until the input ends. It imports nothing of ours, to start fast.
"""

import base64
import contextlib
import json
import os
import sys
from typing import Any

_LIMITS = {"RLIMIT_AS": 4 << 30, "RLIMIT_CPU": 90, "RLIMIT_CORE": 0}


def answer(model: str, trials: list[dict[str, Any]]) -> dict[str, Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = False
    try:
        session = onnxruntime.InferenceSession(base64.b64decode(model), options, ["CPUExecutionProvider"])
    except Exception as error:
        return {"refusal": str(error)}
    return {
        "outputs": {output.name: (output.type, output.shape) for output in session.get_outputs()},
        "runs": [_run(session, trial, is_varied=number > 0) for number, trial in enumerate(trials)],
    }


def _run(session: Any, trial: dict[str, Any], *, is_varied: bool) -> dict[str, Any]:
    import numpy as np

    try:
        feed = {name: np.ones(shape, dtype) for name, (dtype, shape) in trial.items()}
        for array in feed.values() if is_varied else ():
            # Floats come to lie between 0 and 1, and integers, which may be indices, at 0.
            array[...] = np.random.default_rng(0).random(array.shape, np.float32)
        names = [output.name for output in session.get_outputs()]
        return {"shapes": {name: np.shape(value) for name, value in zip(names, session.run(None, feed))}}
    except Exception as error:
        return {"refusal": str(error)}


def main() -> None:
    if sys.platform != "win32":
        import resource

        for name, limit in _LIMITS.items():
            with contextlib.suppress(ValueError, OSError):  # It is lower already, or can't be set here.
                resource.setrlimit(getattr(resource, name), (limit, limit))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some kernels print.
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
