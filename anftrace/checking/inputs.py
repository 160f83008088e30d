"""Input specs as people write them, and how they meet a model's own inputs."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anftrace import Collector, InputError, Value

Inputs = Sequence[Any] | Mapping[str, Any] | None
DYNAMIC_AXES = (
    "dynamic axes"  # the attribute by which an input tells reports which axes the model leaves open
)
_DTYPE = re.compile(r"\?|bool|str|bf16|f(16|32|64)|[iu](2|4|8|16|32|64)|c(32|64|128)|float[468]\w+")
_MAX_RANK = 64


def read_specs(inputs: Inputs) -> list[tuple[str | None, Any]]:
    """Each input with its name, if it has one. Texts and shapes become `Value`s; anything else stays."""
    if isinstance(inputs, Mapping):
        return [(str(name), _value(spec, f"{name}={spec}")) for name, spec in inputs.items()]
    if isinstance(inputs, str | Value):
        inputs = [inputs]
    found: list[tuple[str | None, Any]] = []
    for spec in inputs or ():
        name, text = _split(spec) if isinstance(spec, str) else (None, spec)
        found.append((name, _value(text, spec)))
    return found


def bind_specs(
    inputs: Inputs, names: Sequence[str], aliases: Mapping[str, str] | None = None
) -> dict[str, Value]:
    """The specs by input name. Those without a name fill the remaining inputs in order."""
    specs = read_specs(inputs)
    known = {**(aliases or {}), **{name: name for name in names}}
    bound: dict[str, Value] = {}
    for name, spec in sorted(specs, key=lambda pair: not pair[0]):
        name = name or next((free for free in names if free not in bound), None)
        if name is None:
            raise InputError(
                f"{len(specs)} inputs were given, but the model has {len(names)}: {listed(names)}"
            )
        if name not in known:
            raise InputError(f"the model has no input `{name}`; its inputs are {listed(names)}")
        if known[name] in bound:
            raise InputError(f"input `{name}` is given twice")
        bound[known[name]] = as_value(spec, name)
    return {name: bound[name] for name in dict.fromkeys([*names, *bound]) if name in bound}


def as_value(spec: Any, name: str) -> Value:
    """A spec, or the type of an example array."""
    if isinstance(spec, Value):
        return spec
    if hasattr(spec, "shape") and hasattr(spec, "dtype"):
        return Value(str(spec.dtype).rpartition(".")[2], spec.shape)
    raise InputError(
        f"input `{name}` is a {type(spec).__name__}; give a spec such as f32[1,3], a shape or a Value"
    )


def fill_symbols(values: Mapping[str, Value], dims: Mapping[str, int] | None) -> dict[str, Value]:
    """The values with named sizes replaced by the numbers in `dims`."""
    symbols = list(dict.fromkeys(d for v in values.values() for d in v.shape or () if isinstance(d, str)))
    for name, size in (dims or {}).items():
        if name not in symbols:
            raise InputError(f"no input has a size named `{name}`; the named sizes are {listed(symbols)}")
        if not isinstance(size, int) or not 0 <= size < 2**63:
            raise InputError(f"size `{name}` must be a whole number from 0, not {size!r}")
    numbers: dict[Any, int] = dict(dims or {})
    return {
        name: Value(value.dtype, [numbers.get(dim, dim) for dim in value.shape]) if value.shape else value
        for name, value in values.items()
    }


def overrides(declared: Value, given: Value) -> bool:
    """Whether a spec goes against what a model declares, and doesn't just fill in what it leaves open."""
    if given.dtype != declared.dtype and "?" not in (given.dtype, declared.dtype):
        return True
    if declared.shape is None or given.shape is None:
        return False
    pairs = zip(declared.shape, given.shape)
    return len(declared.shape) != len(given.shape) or any(isinstance(a, int) and a != b for a, b in pairs)


def note_if_overridden(collector: Collector, name: str, declared: Value, given: Value) -> None:
    if overrides(declared, given):
        outcome = f"the file itself won't take {given} until it is exported again"
        message = f"input `{name}` is declared as {declared}, so {outcome}"
        collector.add(message, severity="note", code="input.override")


def note_made_up(collector: Collector, values: Mapping[str, Value]) -> None:
    message = f"sizes that were left open are made up: {spelled(values)}"
    collector.add(message, severity="note", code="input.open")


def spelled(values: Mapping[str, Value], separator: str = ", ") -> str:
    return separator.join(f"{name}={value}" for name, value in values.items())


def listed(names: Iterable[str], most: int = 20) -> str:
    quoted = [f"`{name}`" for name in names]
    return (
        ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "") or "none"
    )


def did_you_mean(name: str, names: Iterable[str]) -> str | None:
    nearest = difflib.get_close_matches(name, list(names)[-5000:], n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def _split(spec: str) -> tuple[str | None, str]:
    """The last separator counts, since names such as `x:0` hold colons and values never do."""
    name, _, text = spec.rpartition("=" if "=" in spec else ":")
    # trtexec quotes a name, and Windows' shell leaves single quotes in place.
    return name.strip(" '\"") or None, text.strip(" '\"")


def _value(spec: Any, whole: object) -> Any:
    try:
        if isinstance(spec, str):
            spec = Value.parse(_bracketed(spec.strip()))
        elif isinstance(spec, list | tuple) and all(_is_size(dim) for dim in spec):
            spec = Value("?", spec)
        if isinstance(spec, Value):
            _validate(spec)
    except ValueError as error:
        raise InputError(
            f"can't read input {whole!s:.200}: {error!s:.200}; write it like x=f32[1,3,224,224]"
        ) from None
    return spec


def _is_size(dim: object) -> bool:
    return (
        dim is None or isinstance(dim, str) or (hasattr(dim, "__index__") and not getattr(dim, "shape", ()))
    )


def _bracketed(text: str) -> str:
    """Other tools' spellings in ours: `1,3`, `1x3`, `[1 3]`, `(1,3)`, `FP32[1,3]` and `torch.Size([1,3])`."""
    text = re.sub(r"^(torch|np|numpy|tf)\.", "", text)
    text = re.sub(r"^Size\((.*)\)$", r"\1", text)
    text = re.sub(r"^\w+(?=\s*[\[(])", lambda dtype: dtype[0].lower().replace("fp", "f"), text)
    text = re.sub(r"(?<=\d)(\s+|X)(?=\d)", ",", text)
    if call := re.fullmatch(r"(\w*)\s*\(([^][()]*)\)", text):
        return f"{call[1]}[{call[2]}]"
    if re.fullmatch(r"(\d+|\?|[A-Z]\w*?)(\s*[x\N{MULTIPLICATION SIGN}]\s*(\d+|\?|[A-Z]+))+", text):
        return "[" + re.sub("[x\N{MULTIPLICATION SIGN}]", ",", text) + "]"
    return f"[{text}]" if not set("[]()") & set(text) and re.search(r"^[-\d?]|,", text) else text


def _validate(value: Value) -> None:
    if value.kind == "opaque":
        raise ValueError("it has no shape")
    for item in value.items:
        _validate(item)
    if value.kind == "tensor" and not _DTYPE.fullmatch(value.dtype):
        raise ValueError(f"`{value.dtype}` is no dtype")
    if len(value.shape or ()) > _MAX_RANK:
        raise ValueError(f"it has more than {_MAX_RANK} axes")
    for dim in value.shape or ():
        if (isinstance(dim, int) and not 0 <= dim < 2**63) or (
            isinstance(dim, str) and re.match(r"[-.\d]", dim)
        ):
            raise ValueError(f"{dim} is not a size")
