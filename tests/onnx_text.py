"""ONNX models from a line or two of text."""

import onnx.parser

from anftrace.engines import onnx as engine


def model(text, opset=18, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{domains}]>\n{text}')


def check(text, inputs=None, opset=18, domains="", **options):
    return engine.check(model(text, opset, domains), inputs, **options)


def inferred(proto, inputs=None):
    """The type of each value of the main graph, as text."""
    from anftrace.engines.onnx.file.model import load
    from anftrace.engines.onnx.job import OnnxJob

    with OnnxJob(load(proto)) as job:
        return {name: str(wire[2]) for name, wire in job.walk(job.bind(inputs))[1].values.items()}
