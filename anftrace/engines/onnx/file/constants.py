"""The tensors that a model stores: initializers, and the values of Constant nodes."""

from __future__ import annotations

from onnx import AttributeProto, TensorProto

from anftrace.engines.onnx.file.model import Model
from anftrace.engines.onnx.ir.types import Type, from_tensor
from anftrace.shapes import Clash

_LITERALS = {"int": TensorProto.INT64, "float": TensorProto.FLOAT, "string": TensorProto.STRING}
_SETTING_DTYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)


def stored(model: Model, tensor: TensorProto) -> tuple[Type, Clash | None]:
    try:
        is_external = tensor.data_location == TensorProto.EXTERNAL
        return model.external(tensor) if is_external else from_tensor(tensor), None
    except (ValueError, TypeError):
        fault = Clash(
            f"the data of `{tensor.name}` doesn't fill its shape {tensor.dims[:]}", code="data.size"
        )
    except Clash as clash:
        fault = clash
    return Type(tensor.data_type, tuple(dim if dim >= 0 else None for dim in tensor.dims)), fault


def is_setting(name: str, type_: Type) -> bool:
    """Whether an initializer is a constant, such as a shape, rather than a weight like `fc.bias`."""
    return type_.elements is not None and (type_.dtype in _SETTING_DTYPES or "." not in str(name))


def constant(model: Model, attribute: AttributeProto) -> tuple[Type, Clash | None]:
    if attribute.name == "value":
        return stored(model, attribute.t)
    if attribute.name == "sparse_value":
        return Type(attribute.sparse_tensor.values.data_type, tuple(attribute.sparse_tensor.dims)), None
    kind = attribute.name.removeprefix("value_")
    dtype = _LITERALS.get(kind.removesuffix("s"), 0)
    if kind.endswith("s"):
        items = (*attribute.ints, *attribute.floats, *attribute.strings)
        return Type(dtype, (len(items),), None if kind == "strings" else items), None
    return Type(dtype, (), {"int": (attribute.i,), "float": (attribute.f,)}.get(kind)), None
