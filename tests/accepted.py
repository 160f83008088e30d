"""Judges the conditions that a report states by a real runtime."""

import numpy as np
import onnx
import onnxruntime


def is_accepted(report, sizes):
    """Whether a report's conditions hold for numbers, read as a user's program would read the JSON."""
    numbers = {size.symbol: sizes[size.name] for size in report.accepts.sizes}
    return all(eval(condition.expression, {}, numbers) for condition in report.accepts.conditions)


def runner(model):
    """A function from named sizes to whether onnxruntime runs the model."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False  # It trusts declared names, and fails where they are stale.
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception:
        return lambda sizes: False
    types = {info.name: info.type.tensor_type for info in model.graph.input}

    def runs(sizes):
        feed = {}
        for name in (given.name for given in session.get_inputs()):
            shape = [
                sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in types[name].shape.dim
            ]
            feed[name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(types[name].elem_type))
        try:
            session.run(None, feed)
        except Exception:
            return False
        return True

    return runs
