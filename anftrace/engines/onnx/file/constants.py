"""The tensors that a model stores: initializers, and the values of Constant nodes."""

from __future__ import annotations

import math

from onnx import AttributeProto, TensorProto, helper

from anftrace.engines.onnx.file.model import Model, bits_of, byte_count
from anftrace.engines.onnx.ir.types import ONNX_NAMES, Type, from_tensor
from anftrace.shapes import Clash

_LITERALS = {"int": TensorProto.INT64, "float": TensorProto.FLOAT, "string": TensorProto.STRING}
_SETTING_DTYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
# Protobuf can tell the length of raw data only by copying it. That is little beside reading a file, but for a
# model that is already loaded it would be most of the check.
_MOST_BYTES_MEASURED = 1 << 18


def stored(model: Model, tensor: TensorProto) -> tuple[Type, Clash | None]:
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            return model.external(tensor), None
        type_ = from_tensor(tensor)
        if type_.elements is None:
            _measure(model, tensor, type_)
        return type_, None
    except (ValueError, TypeError):
        fault = Clash(
            f"the data of `{tensor.name}` doesn't fill its shape {tensor.dims[:]}", code="data.size"
        )
    except Clash as clash:
        fault = clash
    return Type(tensor.data_type, tuple(dim if dim >= 0 else None for dim in tensor.dims)), fault


def _measure(model: Model, tensor: TensorProto, type_: Type) -> None:
    """Check that a tensor has as much data as its shape needs, without decoding it. Raises `Clash`."""
    dtype, shape = type_.dtype, tensor.dims[:]
    if not dtype or min(shape, default=0) < 0:
        raise Clash(f"`{tensor.name}` can't be stored as {type_}", code="data.size")
    if dtype not in ONNX_NAMES:  # It is newer than the installed onnx.
        return
    count, bits = math.prod(shape), bits_of(dtype)
    if bits and tensor.HasField("raw_data"):
        needs, unit = byte_count(dtype, count), "bytes"
        if needs > _MOST_BYTES_MEASURED and (model.path is None or (tensor.name, needs) in model.measured):
            return
        if (has := len(tensor.raw_data)) == needs > _MOST_BYTES_MEASURED:
            model.measured.add((tensor.name, needs))
    else:
        has, unit = len(getattr(tensor, helper.tensor_dtype_to_field(dtype))), "values"
        is_complex = dtype in (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
        needs = byte_count(dtype, count) if bits in (2, 4) else 2 * count if is_complex else count
    if has != needs:
        message = f"the data of `{tensor.name}` has {has:,} {unit}, but {type_} needs {needs:,}"
        raise Clash(message, code="data.size")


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
