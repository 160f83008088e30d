"""Our rules, by family. Each checks an operator's sizes and gives its result's, with their origins."""

import importlib
import pkgutil

from anftrace.engines.onnx.operators.op import RULES

__all__ = ["RULES"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
