"""MindSpore's exception text as a code and a short headline."""

import re
from typing import NamedTuple

from anftrace.engines.mindspore.rules import spelling
from anftrace.engines.mindspore.types import parse_dtype
from anftrace.shapes import operator_code

_LONGEST_READ = 2000
_LONGEST_HEADLINE = 160
_LONGEST_QUOTE = 280
_PRIMITIVE = re.compile(r"For (?:[Pp]rimitive ?)?[\['\"]?(\w+)[\]'\"]?(?: op)?[,:]? ?")
_EXCEPTION = re.compile(r"^'?[A-Z]\w{0,30}Error: |^'(?=For )")
_FINDING = re.compile(r",? bu[tg] (?:got|get)\b")
_DTYPE = re.compile(r"\b(?:B?Float|U?Int|Complex)\d+\b")
_ADDRESS = re.compile(r"::\d{6,}| at 0x[0-9a-f]+")
_AFTERWORDS = ("At:", "For more details", "More details", "FunctionGraph ID", "NodeInfo", "In file")
_SHAPE = r"[\[({]([-\d, ]{0,200})[\])}]"
_KNOWN = [
    (r"shape2\[-2\], but got (\d+) and (\d+)", "shape.matmul", "inner dimensions differ: {} vs {}"),
    (r"'x1_col': (\d+) and 'x2_row': (\d+)", "shape.matmul", "inner dimensions differ: {} vs {}"),
    (
        rf"broadcast.{{0,200}}?\.shape = {_SHAPE} and \w+\.shape = {_SHAPE}",
        "shape.broadcast",
        "shapes [{}] and [{}] don't broadcast",
    ),
    (
        r"Type Join Failed: dtype1 = (\w+), dtype2 = (\w+)",
        "dtype.join",
        "branches give different dtypes: {} vs {}",
    ),
    (
        rf"Shape Join Failed: shape1 = {_SHAPE}, shape2 = {_SHAPE}",
        "shape.join",
        "branches give different shapes: [{}] vs [{}]",
    ),
    (r"Join Failed|Cannot join the return values", "dtype.join", "branches give values of different types"),
    (
        r"parameters number of the function is (\d+), but the number of provided arguments is (\d+)",
        "call.arguments",
        "wrong number of arguments: {1} given, {0} expected",
    ),
    (r"call depth limit (\d+)", "call.recursion", "calls or loop rounds nest deeper than the limit of {}"),
    (r"<(\w+)>' object has no attribute '(\w+)'", "name.attribute", "`{}` has no attribute `{}`"),
    (r"'(\w+)' object has no attribute '(\w+)'", "name.attribute", "`{}` has no attribute `{}`"),
    (
        rf"Concat.{{0,200}}?shapes is \D{{0,40}}?{_SHAPE}\D{{0,20}}?{_SHAPE}\}}",
        "shape.concat",
        "can't join [{}] and [{}], as they differ on more than one axis",
    ),
    (r"The key (\S{1,80}) does not exist in the dict", "index.key", "the dictionary has no key `{}`"),
    (r"name '(\w+)' is not defined", "name.undefined", "`{}` is not defined"),
    (
        r"Unsupported (statement|expression) '(\w+)'",
        "syntax.unsupported",
        "graph mode doesn't support the {} `{}`",
    ),
    (r"in range ?\[-\d+, (\d+)\), but got (-?\d+)", "index.range", "index {1} is out of range for size {0}"),
    (
        r"only one -2 .{0,120}but got (\([-\d, ]{0,200}\))",
        "shape.invalid",
        "a size overflowed or is negative: {}",
    ),
]


class Summary(NamedTuple):
    code: str
    headline: str
    is_verbatim: bool = False  # It says all that MindSpore said.


def quoted(message: str) -> str:
    return _shortened(_one_line(message), _LONGEST_QUOTE)


def _one_line(message: str) -> str:
    """The message on one line, without addresses, links and Python's own traceback."""
    lines = []
    for line in message[:_LONGEST_READ].split("\n"):
        if line.startswith(_AFTERWORDS):
            break
        lines.append(line)
    text = _ADDRESS.sub("", " ".join(" ".join(lines).split())).replace("[const vector]", "")
    return text or " ".join(message[:_LONGEST_READ].split())


def primitive(message: str) -> str | None:
    """The operator that MindSpore names at the start of its message."""
    return named[1] if (named := _PRIMITIVE.match(_EXCEPTION.sub("", message[:_LONGEST_READ]))) else None


def summarise(message: str) -> Summary:
    whole = _ADDRESS.sub("", message[:_LONGEST_READ])
    for pattern, code, headline in _KNOWN:
        if found := re.search(pattern, whole):
            return Summary(code, headline.format(*(_values(group) for group in found.groups())))
    text = _EXCEPTION.sub("", _one_line(message))
    op = primitive(text)
    said = text.removeprefix(named[0]) if (named := _PRIMITIVE.match(text)) else text
    sentence, _, rest = said.partition(". ")
    if "got" in rest and "got" not in sentence:  # The values come in the second sentence.
        sentence, rest = said, ""
    sentence = sentence.rstrip(".! ") or text
    if sentence[:1] == sentence[-1:] == "'" and sentence.count("'") == 2:
        sentence = sentence[1:-1]
    if sentence[1:2].islower() or sentence[1:2] == " ":
        first_word = sentence.partition(" ")[0]
        sentence = (
            sentence[0].lower() + sentence[1:] if first_word[1:] == first_word[1:].lower() else sentence
        )
    sentence = re.sub(r"\{([-\d, ]{0,200})\}", lambda shape: f"[{_values(shape[1])}]", sentence)
    headline = (f"`{op}`: " if op else "") + _DTYPE.sub(lambda name: _values(name[0]), sentence)
    is_verbatim = not rest and len(headline) <= _LONGEST_HEADLINE
    if len(headline) > _LONGEST_HEADLINE and (finding := _FINDING.search(headline)):
        # The values matter more than the rule that they break.
        values = _shortened(headline[finding.start() :], _LONGEST_HEADLINE * 2 // 3)
        headline = _shortened(headline[: finding.start()], _LONGEST_HEADLINE - len(values)) + values
    return Summary(_code(said.lower(), op), _shortened(headline, _LONGEST_HEADLINE), is_verbatim)


def _code(text: str, op: str | None) -> str:
    if re.search(r"argument|inputs number|number of inputs", text) and not re.search(r"\btype", text):
        return "call.arguments"
    if re.search(r"\b(d?types?|valid calling)\b(?!=)", text):
        return "dtype.mismatch" if re.search(r"\bsame\b", text) else "dtype.unsupported"
    if re.search(r"out of (range|bounds)|key", text) and op is None:
        return "index.range"
    if op and re.search(r"shape|dim|rank|axis|size", text):
        return operator_code(spelling(op))
    return f"mindspore.{spelling(op) if op else 'inference'}"


def _values(text: str) -> str:
    return parse_dtype(text) or text.replace(" ", "")


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3].rstrip() + "..."
