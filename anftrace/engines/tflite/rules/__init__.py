"""The common operators. LiteRT gives the verdict: these say why, where sizes came from, and which would do.

A rule demands all that its built-in kernel does of the sizes, or else notes a gap.
"""

from anftrace.engines.tflite.rules import elementwise, indexing, layers, layout  # noqa: F401
from anftrace.engines.tflite.rules.elements import elements
from anftrace.engines.tflite.rules.table import RULES, Op

__all__ = ["RULES", "Op", "elements"]
