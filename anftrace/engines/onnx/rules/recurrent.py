"""RNN, GRU and LSTM."""

from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, Size, require

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check_lengths(op: Op, operand: int, batch: Size, length: Size) -> None:
    op.expect(operand, batch, meaning="one for each sample")
    for given in op.followed(operand) or () if op.has(operand) else ():
        message = f"a sequence can't have length {given} in an input of length {length}"
        require((given >= 0) & (given <= length), message, given, length)


@rule("RNN GRU LSTM")
def recurrent(op: Op) -> tuple[Shape, Shape, Shape]:
    order = -1 if op.choice("layout", 0, 1) else 1
    x = op.axes(0, 3)
    (length, batch), features = x[:2][::order], x[2]
    directions = Size(
        2 if op.choice("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    )
    hidden = Size(op.positive("hidden_size")) if "hidden_size" in op.attributes else op.axes(2, 3)[2]
    gates = hidden * _GATES[op.name]
    op.expect(1, directions, gates, features, meaning="directions, gates x hidden size, input size")
    hidden = op.expect(2, directions, gates, hidden, meaning="directions, gates x hidden size, hidden size")[
        2
    ]
    op.expect(3, directions, gates * 2, meaning="directions, 2 x gates x hidden size")
    check_lengths(op, 4, batch, length)
    state = [*[directions, batch][::order], hidden]
    for operand in (5, 6):
        op.expect(operand, *state, meaning="directions and batch, hidden size")
    op.expect(7, directions, hidden * 3, meaning="directions, 3 x hidden size")
    return [length, *state] if order == 1 else [batch, length, directions, hidden], state, state


@rule("ReverseSequence")
def reverse_sequence(op: Op) -> Shape:
    x, batch_axis, time_axis = op.axes(0, least=2), op.attr("batch_axis", 1), op.attr("time_axis", 0)
    if batch_axis == time_axis:
        raise Clash("`batch_axis` and `time_axis` must differ", code="node.attribute")
    with op.tolerated(batch_axis < 2 and time_axis < 2):
        op.choice("batch_axis", 1, 0)
        op.choice("time_axis", 0, 1)
    # onnxruntime only asks whether time is axis 0.
    time, batch = (0, 1) if time_axis == 0 else (1, 0)
    check_lengths(op, 1, x[batch], x[time])
    return x
