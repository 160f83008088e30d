"""What the spec allows, and onnxruntime's CPU kernel lacks."""

from anftrace.engines.onnx.operators.op import Op
from anftrace.shapes import Clash, operator_code


def warn_of_cpu_limit(op: Op, refused: str) -> None:
    """It is no error, since the optimiser or another provider may pick a kernel that can do it."""
    message = f"onnxruntime's plain CPU kernel refuses {refused}"
    op.breaches.append(Clash(message, code=operator_code(op.name, "spec")))
