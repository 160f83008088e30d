"""The program of the child process: prepare one subgraph of a model in LiteRT, and perhaps run it.

A line of JSON comes in and one goes out. It imports nothing of ours, to start fast. The public
interpreter can only prepare the first subgraph, so this is the one place that uses its private wrapper.
"""

import contextlib
import json
import os
import sys
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_MOST_RUN_BYTES = 4 << 30


def answer(
    path: str,
    patches: list[tuple[int, str]],
    subgraph: int,
    inputs: list[tuple[int, list[int]]],
    results: list[list[int]],
    xnnpack: bool,
    run: bool,
) -> dict[str, Any]:
    with open(path, "rb") as file:
        content = bytearray(file.read())
    for place, text in patches:
        content[place : place + len(text) // 2] = bytes.fromhex(text)
    resolver = OpResolverType.BUILTIN if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        interpreter = Interpreter(model_content=bytes(content), experimental_op_resolver_type=resolver)
    except Exception as error:
        return {"stage": "load", "refusal": str(error)}
    wrapper = interpreter._interpreter
    found: dict[str, Any] = {"stage": "prepare"}
    try:
        for index, shape in inputs:
            wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
        wrapper.AllocateTensors(subgraph)
        waiting = (
            i for i, made in enumerate(results) if not all(_has_room(wrapper, t, subgraph) for t in made)
        )
        found["prepared"] = next(waiting, len(results))
        nodes = interpreter._get_ops_details() if xnnpack and not subgraph else ()
        found["partitions"] = [
            (node["inputs"].tolist(), node["outputs"].tolist())
            for node in nodes
            if node["op_name"] == "DELEGATE"
        ]
        if run:
            found["stage"] = "run"
            _run(wrapper, subgraph, inputs)
    except Exception as error:
        found["refusal"] = str(error) or type(error).__name__
    found["shapes"] = [
        [_shape(wrapper, index, number) for index in range(wrapper.NumTensors(number))]
        for number in range(wrapper.NumSubgraphs())
    ]
    return found


def _run(wrapper: Any, subgraph: int, inputs: list[tuple[int, list[int]]]) -> None:
    if (
        4 * sum(np.prod(_shape(wrapper, index, subgraph), dtype=float) for index, _ in inputs)
        > _MOST_RUN_BYTES
    ):
        raise MemoryError("the inputs need too much memory")
    for index, shape in inputs:
        dtype = wrapper.TensorType(index, subgraph)
        wrapper.SetTensor(index, np.zeros(shape, dtype), subgraph)
    wrapper.Invoke(subgraph)


def _has_room(wrapper: Any, tensor: int, subgraph: int) -> bool:
    """LiteRT stops preparing at the first node whose shape it learns only by running."""
    try:
        wrapper.tensor(wrapper, tensor, subgraph)
    except ValueError:
        return False
    return True


def _shape(wrapper: Any, tensor: int, subgraph: int) -> Any:
    try:
        return wrapper.TensorSize(tensor, subgraph).tolist()
    except (ValueError, AttributeError):
        return None


def main() -> None:
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some kernels print.
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
