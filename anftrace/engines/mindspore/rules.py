"""Shape rules for MindSpore's own functions, methods and operators.

The dump has the types already. A rule adds which axis came from which, and counts only where its result is
the one that MindSpore inferred.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from anftrace import Facet, Origin, shapes
from anftrace.engines.mindspore.arguments import Arguments, known
from anftrace.engines.mindspore.nodes import Node
from anftrace.engines.mindspore.types import is_tensor
from anftrace.shapes import RuleSet, Shape, Size, Unknown, check_index, indexed, product, tensor_origin

Rule = Callable[[Arguments], Shape]
RULES: RuleSet[Shape] = RuleSet()
_TOPICS: dict[str, list[str]] = {}
_CASTS = "astype cast to float half double int long bool bfloat16"
_UNARY = f"""
    {_CASTS} abs ceil clamp clip clone contiguous copy cos cumsum elu erf exp floor gelu hardswish leakyrelu
    log logicalnot mish neg negative oneslike reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin
    softplus sqrt square stopgradient tanh tril triu usub zeroslike dropout maskedfill layernorm
"""
_BINARY = """
    add sub mul div truediv realdiv floordiv mod pow maximum minimum multiply subtract divide
    iadd isub imul itruediv augassignadd augassignsub augassignmul augassigndiv
    eq ne lt le gt ge equal notequal less lessequal greater greaterequal logicaland logicalor
"""
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv}
_LARGEST_SIZE = 1 << 63
_TRANSPOSE = re.compile(r"transpose_([ab])[=:] ?Bool\(([01])\)")
_UNKNOWN_SLICE = slice(Size(None), Size(None))
_AXIS = "axis", "dim"


def spelling(op: str) -> str:
    """One name for `expand_dims`, `ExpandDims`, `matmul_ext_op` and their like."""
    return op.lower().removesuffix("_op").removesuffix("_impl").replace("_", "").removesuffix("ext")


def rule_name(node: Node) -> str | None:
    """The name of the node's rule in `RULES`, if it has one."""
    name = spelling(node.op)
    return name if name in RULES and node.is_builtin and not node.is_lookup else None


def topics(name: str) -> list[str]:
    """The words by which MindSpore's message may name this operator's fault. The first gives the code."""
    return [*_TOPICS[name], name]


def keeps_shape(node: Node) -> bool:
    return bool(node.operands) and rule_name(node) in _UNARY.split()


def origin(node: Node, facet: Facet) -> Origin | None:
    arguments = Arguments(node)
    if isinstance(facet, tuple):
        if node.op == "constant":
            return Origin(size=node.numbers[0] if node.numbers else None)
        return tensor_origin(facet, None, _elements(arguments), ())
    if not (name := rule_name(node)) or node.value is None:
        return None
    types = [leaf.value for leaf in arguments.leaves]
    if facet == "dtype":
        if name in _CASTS.split():
            return Origin()
        kept = [
            i
            for i, value in enumerate(types)
            if value and is_tensor(value) and value.dtype == node.value.dtype
        ]
        return Origin([(leaf, facet) for leaf in kept]) if kept else None
    shape = RULES.replay(name, arguments)
    agrees = shape is not None and tuple(size.value for size in shape) == node.value.shape
    return tensor_origin(facet, shape, None, types) if agrees else None


def numbers(node: Node) -> list[int | None] | None:
    """The integers that a node holds. The dump prints their type alone."""
    if (elements := _elements(Arguments(node))) is None:
        return None
    return [n if (n := size.number) is not None and abs(n) < _LARGEST_SIZE else None for size in elements]


def _elements(call: Arguments) -> list[Size] | None:
    node, op = call.node, spelling(call.node.op)
    if not node.is_builtin or node.value is None or is_tensor(node.value):
        return None
    try:
        if op == "shape":
            return call.shape(0)
        if op in ("getitem", "tuplegetitem") and len(call.leaves) == 2 and len(node.operands) == 2:
            sizes, key = call.sizes_of(0), _key(call, 1)
            if isinstance(key, Size) and key.number is not None:
                return sizes[key.number :][:1] if key.number >= -len(sizes) else None
            return sizes[key] if isinstance(key, slice) else None
        if op in ("negative", "neg", "usub") and len(node.operands) == 1:  # `-1` is no literal.
            return [Size(-number) for number in known(call.sizes(0))] or None
        if op in _ARITHMETIC and node.value.kind == "opaque" and node.value.dtype == "i64":
            left, right = call.sizes(0), call.sizes(1)
            if len(left) == len(right) == 1 and right[0].value:
                return [_ARITHMETIC[op](left[0], right[0])]
    except Unknown:
        pass
    return None


def _rule(names: str, *, about: str = "") -> Callable[[Rule], Rule]:
    """`about` holds the words that MindSpore's messages have for these operators, beside their names."""
    _TOPICS.update(dict.fromkeys(names.split(), about.split()))
    return RULES.register(names)


@_rule(_UNARY)
def unary(call: Arguments) -> Shape:
    return call.shape(0)


@_rule("softmax logsoftmax", about="softmax")
def softmax(call: Arguments) -> Shape:
    shapes.distinct_axes(known(call.sizes(1, *_AXIS)), len(call.shape(0)))
    return call.shape(0)


@_rule(_BINARY, about="broadcast")
def broadcast(call: Arguments) -> Shape:
    return shapes.broadcast(call.shape(0), call.shape(1))


@_rule("where select", about="select broadcast")
def select(call: Arguments) -> Shape:
    if not is_tensor(call.leaves[0].value if call.leaves else None) or call.node.is_method:
        raise Unknown
    return shapes.broadcast(call.shape(0), call.shape(1), call.shape(2))


@_rule("matmul mm bmm", about="matmul")
def matmul(call: Arguments) -> Shape:
    if len(call.leaves) != 2:
        raise Unknown
    a, b = call.shape(0), call.shape(1)
    if call.node.op == "MatMul" and call.node.attributes:  # The primitive may transpose its operands.
        flips = dict(_TRANSPOSE.findall(call.node.attributes))
        if len(flips) != 2:
            raise Unknown
        a, b = (shape[::-1] if flips[name] == "1" else shape for name, shape in (("a", a), ("b", b)))
    return shapes.matmul(a, b)


@_rule("dense linear", about="dense matmul")
def dense(call: Arguments) -> Shape:
    x, weight = call.shape(0), call.shape(1)
    if not x or len(weight) != 2:
        raise Unknown
    return shapes.matmul(x, weight[::-1])


@_rule("t")
def reverse(call: Arguments) -> Shape:
    return call.shape(0)[::-1]


@_rule("swapaxes swapdims", about="swapaxes")
def swapaxes(call: Arguments) -> Shape:
    shape = call.shape(0)
    first, second = (shapes.axis_in(call.number(position), len(shape)) for position in (1, 2))
    shape[first], shape[second] = shape[second], shape[first]
    return shape


@_rule("transpose permute", about="transpose")
def transpose(call: Arguments) -> Shape:
    shape, order = call.shape(0), known(call.rest(1, "input_perm", "dims", "axes"))
    if spelling(call.node.op) == "transpose" and len(call.positional) == 3:
        # Versions differ on whether `x.transpose(0, 1)` swaps, and a square result doesn't tell.
        if call.node.is_method and order == [0, 1] and len({size.value for size in shape}) == 1:
            raise Unknown
        return swapaxes(call)
    if call.named and not order:
        raise Unknown
    return shapes.transpose(shape, order) if order else shape[::-1]


@_rule("reshape view", about="reshape view")
def reshape(call: Arguments) -> Shape:
    if not (target := call.rest(1, "shape")):
        raise Unknown
    return shapes.reshape(call.shape(0), target)


@_rule("flatten")
def flatten(call: Arguments) -> Shape:
    shape = call.shape(0)
    start = call.number(1, "start_dim", default=0 if call.node.is_method else 1)
    start, end = (shapes.axis_in(n, len(shape)) for n in (start, call.number(2, "end_dim", default=-1)))
    return [*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :]]


@_rule("concat cat concatenate", about="concat")
def concat(call: Arguments) -> Shape:
    return shapes.concat(_parts(call), call.number(1, *_AXIS, default=0))


@_rule("stack")
def stack(call: Arguments) -> Shape:
    return shapes.stack(_parts(call), call.number(1, *_AXIS, default=0))


def _parts(call: Arguments) -> list[Shape]:
    # The primitives `Concat` and `Stack` are given their axis when they are made.
    if call.node.op[0].isupper() and call.node.attributes and len(call.positional) < 2:
        raise Unknown
    return call.shapes(0)


@_rule("expanddims unsqueeze", about="unsqueeze")
def unsqueeze(call: Arguments) -> Shape:
    return shapes.unsqueeze(call.shape(0), [call.number(1, *_AXIS)])


@_rule("squeeze")
def squeeze(call: Arguments) -> Shape:
    shape = call.shape(0)
    ones = [axis for axis, size in enumerate(shape) if size.value == 1]
    return shapes.squeeze(shape, known(call.sizes(1, *_AXIS)) or ones)


@_rule("sum mean prod amax amin max min argmax argmin all any reducesum reducemean reducemax", about="reduce")
def reduce(call: Arguments) -> Shape:
    shape, result = call.shape(0), call.node.value
    # Each of these has its own place and spelling for `keepdims`, so the inferred rank answers instead.
    is_kept = result is not None and len(result.shape or ()) == len(shape)
    return shapes.reduce(shape, known(call.sizes(1, *_AXIS)) or range(len(shape)), is_kept)


@_rule("tile")
def tile(call: Arguments) -> Shape:
    shape, times = call.shape(0), call.rest(1, "dims", "multiples", "reps")
    if len(times) != len(shape):
        raise Unknown
    return [size if count.value == 1 else size * count for size, count in zip(shape, times)]


@_rule("zeros ones randn rand")
def filled(call: Arguments) -> Shape:
    return call.sizes(0, "size", "shape")


@_rule("getitem", about="getitem index")
def getitem(call: Arguments) -> Shape:
    if len(call.positional) != 2:
        raise Unknown
    keys = [_key(call, leaf) for leaf in call.positional[1]]
    value = call.node.operands[0].value
    if value and value.kind == "tuple" and len(keys) == 1 and isinstance(keys[0], Size):
        check_index(Size(keys[0].value), Size(len(value.items)))
    if not is_tensor(value):
        raise Unknown
    return indexed(call.shape(0), keys)


def _key(call: Arguments, leaf: int) -> Any:
    key = call.leaves[leaf].source
    if key.op == "constant" and key.name in ("None", "Ellipsis"):
        return None if key.name == "None" else ...
    if key.op == "make_slice" and len(key.operands) == 3:
        try:
            bounds = [next(iter(known(Arguments(key).sizes(position))), None) for position in range(3)]
        except Unknown:
            return _UNKNOWN_SLICE
        return _UNKNOWN_SLICE if bounds[2] == 0 else slice(*bounds)
    if key.name in ("True", "False") or not key.value or key.value.kind != "opaque":
        raise Unknown
    return call.sizes_of(leaf)[0]
