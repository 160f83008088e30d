"""Status codes: who reported, and what, in one 64-bit number."""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass
from typing import ClassVar, Self


class Source(enum.IntEnum):
    """TFLite's numbers. Those from 256 are ours."""

    UNKNOWN = 0
    TFLITE_INTERPRETER = 1
    TFLITE_CUSTOM_DELEGATE = 2
    TFLITE_GPU = 3
    TFLITE_NNAPI = 4
    TFLITE_HEXAGON = 5
    TFLITE_XNNPACK = 6
    TFLITE_COREML = 7
    ONNXRUNTIME = 256


@dataclass(frozen=True)
class Packed:
    """Two unsigned 32-bit numbers. A source that has no name stays a plain number."""

    _SOURCES: ClassVar[type[enum.IntEnum]]

    source: int
    status: int

    def __post_init__(self) -> None:
        source, status = _unsigned(self.source, 32, "source"), _unsigned(self.status, 32, "status")
        object.__setattr__(
            self, "source", next((known for known in self._SOURCES if known == source), source)
        )
        object.__setattr__(self, "status", status)

    @property
    def code(self) -> int:
        return self.source << 32 | self.status

    @classmethod
    def from_code(cls, code: int) -> Self:
        return cls(*divmod(_unsigned(code, 64, "code"), 1 << 32))


@dataclass(frozen=True)
class StatusCode(Packed):
    """A runtime's status, in that runtime's own numbering. The default is the TFLite interpreter's Ok."""

    _SOURCES = Source

    source: int = Source.TFLITE_INTERPRETER
    status: int = 0


def _unsigned(number: int, bits: int, what: str) -> int:
    if not 0 <= operator.index(number) < 1 << bits:
        raise ValueError(f"a {what} must fit {bits} unsigned bits, and {number} doesn't")
    return operator.index(number)
