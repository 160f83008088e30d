"""A fault is an error just where onnxruntime refuses the model."""

import numpy as np
import onnxruntime
import pytest
from expectations import only_fault
from onnx_text import model

from anftrace.engines import onnx as engine


def dead(body, x="2,3"):
    return f"""g (float[{x}] x, float[4] v) => (y) <int64[1] one = {{1}}, int64[1] five = {{5}}> {{
      n = Size(x)  c = Equal(n, five)  y = If(c) <
        then_branch = t () => (a) {{ b = {body}  a = Cast<to=1>(b) }},
        else_branch = e () => (d) {{ d = Relu(x) }}> }}"""


def branch(then):
    return f"""g (float[2] x) => (y) {{ c = Constant<value = bool {{1}}>()
      y = If(c) <then_branch = t () => {then}, else_branch = e () => (b) {{ b = Relu(x) }}> }}"""


def loop(body, trips=3, state="s", results="d, next, each"):
    return f"""g (float[2] x, float[3] v) => (y, z) <int64 n = {{{trips}}}, bool t = {{1}}> {{
      y, z = Loop(n, t, x) <body = b (int64 i, bool c, {state}) => ({results}) {{
        d = Identity(c)  {body} }}> }}"""


def scan(row, next="Relu(s)", rows="5,3"):
    return f"""g (float[3] x, float[{rows}] r) => (y, z) {{ y, z = Scan(x, r) <num_scan_inputs = 1,
      body = b (float[3] s, {row} w) => (next, out) {{ next = {next}  out = Relu(w) }}> }}"""


FAULTS = {
    "dead broadcast": dead("Add(x, v)"),
    "dead broadcast of a named size": dead("Add(x, v)", "2,N"),
    "dead squeeze": dead("Squeeze(x, one)"),
    "dead squeeze of a named size": dead("Squeeze(x, one)", "2,N"),
    "dead rank": dead("Concat<axis=0>(x, v)", "2,N"),
    "dead reshape": dead("Reshape(x, five)"),
    "dead index": dead("Gather(x, five)"),
    "dead dtype": dead("Not(x)"),
    "dead, with a computed shape": dead("Shape(x)  z = Expand(x, b)  q = Reshape(z, five)"),
    "output dtype": "g (float[2] x) => (int64[2] y) { y = Relu(x) }",
    "output shape": "g (float[2] x) => (float[3] y) { y = Relu(x) }",
    "value dtype": "g (float[2] x) => (y) <int64[2] a> { a = Relu(x)  y = Relu(a) }",
    "value rank": "g (float[2] x) => (y) <float[2,2] a> { a = Relu(x)  y = Relu(a) }",
    "branch dtype": branch("(a) { a = Cast<to=7>(x) }"),
    "branch's declared shape": branch("(float[3] a) { a = Relu(x) }"),
    "branch returns an outer value": branch("(x) {}"),
    "branch redefines its condition": branch("(a) { c = Relu(x)  a = Relu(c) }"),
    "branch redefines an input": branch("(a) { x = Constant<value_float = 1.0>()  a = Relu(x) }"),
    "no pass": loop("next = Add(x, v)  each = Relu(x)", 0),
    "no pass, on the state": loop("next = Add(s, v)  each = Relu(x)", 0),
    "no pass, on the declared state": loop("next = Add(s, v)  each = Relu(x)", 0, "float[2] s"),
    "carried dtype": loop("next = Cast<to=11>(s)  each = Relu(x)"),
    "stacked shape": loop("next = Concat<axis=0>(s, s)  each = Relu(s)"),
    "condition dtype": loop("q = Relu(x)  next = Relu(s)  each = Relu(x)", results="q, next, each"),
    "scanned size": scan("float[4]"),
    "scanned named size": scan("float[4]", rows="5,N"),
    "scan's state": scan("float[3]", "Concat<axis=0>(s, s)"),
}


@pytest.mark.parametrize("text", FAULTS.values(), ids=FAULTS)
def test_the_severity_is_onnxruntimes(text):
    assert_same_severity(model(text), {"N": 3} if ",N]" in text else None)


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
@pytest.mark.parametrize("opset", [13, 22])
@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_weight_too_many_for_a_loss(op, opset, domain):
    text = f"g (float[2,3] x, float[4] w) => (y) <int64[2] t = {{0, 2}}> {{ y = {op}(x, t, w) }}"
    proto = model(text, opset)
    proto.graph.node[0].domain = domain
    assert_same_severity(proto)


def assert_same_severity(proto, dims=None):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        shapes = {i.name: [3 if dim == "N" else dim for dim in i.shape] for i in session.get_inputs()}
        session.run(None, {name: np.ones(shape, "f") for name, shape in shapes.items()})
        severity = "warning"
    except Exception:
        severity = "error"
    assert only_fault(engine.check(proto, dims=dims)).severity == severity
