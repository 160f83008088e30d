"""Arguments and results as the primitives see them, and their registry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from anftrace import Value
from anftrace.engines.anf.ir import Abstract, Array, Literal, Name, Record, SizeTest
from anftrace.shapes import RuleSet, Shape, Size, Unknown, axes_of

DTYPES = ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64"]
# `.f` is an attribute, `.f()` a method, `builtins.f` Python's own, and any other name NumPy's.
RULES: RuleSet[Result] = RuleSet()


@dataclass
class Tensor:
    """An argument or a result, with sizes that remember where they came from."""

    dtype: str
    sizes: Shape | None
    number: Size | None = None  # the value of a plain Python number
    operand: int = 0
    test: SizeTest | None = None  # of a plain truth value that depends on named sizes

    @property
    def shape(self) -> Shape:
        if self.sizes is None:
            raise Unknown
        return self.sizes


Result = Tensor | tuple["Result", ...] | list["Result"] | Abstract


def as_argument(value: Abstract, numbers: Iterator[int]) -> Any:
    """Operands are numbered by leaf, so that an array in a list can be blamed."""
    if isinstance(value, Record):
        items = tuple(as_argument(item, numbers) for item in value.items)
        return (
            slice(*items)
            if value.kind == "slice"
            else {"tuple": items, "list": [*items]}.get(value.kind, value)
        )
    operand = next(numbers)
    if isinstance(value, Array):
        number = Size(value.number, (operand, ("element", 0))) if value.is_python else None
        sizes = None if value.shape is None else axes_of(operand, value.shape)
        return Tensor(value.dtype, sizes, number, operand, value.test)
    return value.value if isinstance(value, Literal) else value


def abstract(result: Result) -> Abstract:
    if isinstance(result, tuple | list):
        return Record(type(result).__name__, tuple(map(abstract, result)))
    if not isinstance(result, Tensor):
        return result
    shape = None if result.sizes is None else tuple(size.value for size in result.sizes)
    number = result.number
    return Array(result.dtype, shape, number is not None, number and number.value, result.test)


def as_tensor(argument: Any) -> Tensor:
    if not isinstance(argument, Tensor):
        raise Unknown
    return argument


def python_int(size: Size) -> Tensor:
    return Tensor("i64", [], size)


def sizes_in(argument: Any) -> Shape:
    items = [as_tensor(item) for item in (argument if isinstance(argument, tuple | list) else [argument])]
    if any(item.dtype != "i64" or item.sizes != [] for item in items):
        raise Unknown
    return [item.number or Size(None) for item in items]


def ints_in(argument: Any) -> list[int]:
    sizes = sizes_in(argument)
    if any(size.number is None for size in sizes):
        raise Unknown
    return [size.value for size in sizes]


def flag_in(argument: Any) -> bool:
    if argument is not False and (as_tensor(argument).number or Size(None)).value is None:
        raise Unknown
    return argument is not False and bool(argument.number.value)


def dtype_in(argument: Any) -> str:
    text = argument.path if isinstance(argument, Name) else str(argument)
    name = text.rpartition(".")[2]
    dtype = {"float": "f64", "int": "i64", "bool_": "bool"}.get(name) or Value(name).dtype
    # To NumPy, "i8" means 8 bytes.
    if dtype not in DTYPES or (isinstance(argument, str) and dtype == name != "bool"):
        raise Unknown
    return dtype
