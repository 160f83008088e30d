"""MindSpore's types as values: `<Tensor[Float32], (2, 3)>`, and `Tensor(F32)[2, 3]` in 1.x."""

import re

from anftrace import Value
from anftrace.engines.mindspore import brackets

FUNCTION = Value.opaque("function")
EXTERNAL = Value.opaque("object")
_MAX_NESTING = 6
_MAX_ITEMS = 256
_LONGEST_OPAQUE = 60
_NUMBER = re.compile(r"bool|b?float\d+|u?int\d+|complex\d+|(?:bf|[fiuc])\d+")
_TENSOR = re.compile(r"(?:Ref\[)?Tensor[\[(](\w+)[\])]\]?(?:\[([^\]]*)\])?")
_SEQUENCE = re.compile(r"(?:Tuple|List)\[(.*)\]", re.DOTALL)
_KEYWORD = re.compile(r"Keyword\[key : \w+, value : (.*)\]")
_DICTIONARY = re.compile(r"Dictionary\[\[([^\]]*)\]")
_OPAQUE = {"Func": FUNCTION, "External": EXTERNAL, "String": Value.opaque("str")}


def parse_type(text: str) -> Value | None:
    text = text.strip(" `")
    if not text.startswith("<"):
        return _value(text, "", 0)
    kind, shape, *_ = [*brackets.split(text[1:].removesuffix(">"), angles=True), "", ""]
    return _value(kind, shape, 0)


def parse_dtype(name: str) -> str | None:
    return Value(name.lower()).dtype if _NUMBER.fullmatch(name.lower()) else None


def is_tensor(value: Value | None) -> bool:
    return value is not None and value.kind == "tensor"


def _value(kind: str, shape: str, nesting: int) -> Value | None:
    if kind in ("", "null", "Undefined"):
        return None
    if tensor := _TENSOR.fullmatch(kind):
        sizes = tensor[2] if tensor[2] is not None else shape[1:-1] if shape.startswith("(") else None
        return Value(parse_dtype(tensor[1]) or tensor[1].lower(), None if sizes is None else _shape(sizes))
    if dtype := parse_dtype(kind):
        return Value.opaque(dtype)  # a Python number, which is no tensor of rank 0
    if keyword := _KEYWORD.fullmatch(kind):
        return _value(keyword[1], "", nesting + 1) if nesting < _MAX_NESTING else None
    if keys := _DICTIONARY.match(kind):
        kind = f"dict({', '.join(brackets.split(keys[1]))})"
    sequence = _SEQUENCE.fullmatch(kind)
    if sequence and nesting < _MAX_NESTING and len(kinds := _items(sequence[1])) <= _MAX_ITEMS:
        shapes = brackets.split(shape.partition("(")[2][:-1])
        if len(shapes) == len(kinds) or not shape:
            items = [_value(*item, nesting + 1) for item in zip(kinds, shapes or [""] * len(kinds))]
            return Value.tuple_of(*(item or Value.opaque("?") for item in items))
    return _OPAQUE.get(kind) or Value.opaque(
        kind[:_LONGEST_OPAQUE] + "..." if len(kind) > _LONGEST_OPAQUE else kind
    )


def _items(text: str) -> list[str]:
    """`Int64*2,String` has three."""
    kinds: list[str] = []
    for item in brackets.split(text):
        kind, star, count = item.rpartition("*")
        kinds += [kind] * int(count) if star and re.fullmatch(r"[0-9]{1,4}", count) else [item]
        if len(kinds) > _MAX_ITEMS:
            break
    return kinds


def _shape(text: str) -> list[int | str | None] | None:
    sizes = brackets.split(text)
    if sizes == ["-2"] or not all(re.fullmatch(r"-?[0-9]{1,19}", size) for size in sizes):
        return None
    # -1 is a dynamic size. Any other negative one has overflowed, and must not pass for a size.
    return [None if size == "-1" else "overflow" if size[0] == "-" else int(size) for size in sizes]
