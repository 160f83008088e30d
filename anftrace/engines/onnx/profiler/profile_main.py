"""The program of the child process that runs a model under onnxruntime's profiler, and passes on its logs."""

import os
import time
from typing import Any

import numpy as np


class Session:
    first_run = 0  # microseconds from the epoch

    def start(self) -> None:
        import onnxruntime

        # Older versions lack it, and their messages are not passed on.
        if set_callback := getattr(onnxruntime, "set_default_logger_callback", None):
            set_callback(lambda *event: _logs.append((*event, time.time_ns() // 1000)), 1)

    def load(self, folder: str, data_folder: str, optimize: bool, threads: int, severity: int) -> None:
        import onnxruntime

        os.chdir(data_folder)  # Older versions look for external weights here, whatever the options say.
        self.folder, options = folder, onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = threads, severity
        options.enable_profiling, options.profile_file_prefix = True, os.path.join(folder, "profile")
        options.optimized_model_filepath = os.path.join(folder, "ran.onnx")
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "ran.bin")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", data_folder)
        with open(os.path.join(folder, "model.onnx"), "rb") as file:
            self.session = onnxruntime.InferenceSession(file.read(), options, ["CPUExecutionProvider"])

    def feed(self, names: list[str]) -> None:
        with np.load(os.path.join(self.folder, "inputs.npz")) as arrays:
            self.feeds = {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}

    def run(self) -> None:
        self.first_run = self.first_run or time.time_ns() // 1000
        self.session.run(None, self.feeds)

    def finish(self) -> dict[str, Any]:
        return {"first_run": self.first_run, "file": self.session.end_profiling()}


_session, _logs = Session(), list[tuple[Any, ...]]()


def answer(do: str, **arguments: Any) -> dict[str, Any]:
    try:
        result = getattr(_session, do)(**arguments) or {}
    except Exception as error:
        result = {"refusal": str(error)}
    logs, _logs[:] = _logs[:], []
    return {**result, "logs": logs}
