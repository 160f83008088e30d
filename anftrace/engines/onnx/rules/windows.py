"""What convolutions and pooling share: a window that slides over the spatial axes."""

from anftrace.engines.onnx.operators.op import Op
from anftrace.shapes import Clash, Shape, Size, holds, operator_code, require, show, slide


def per_axis(op: Op, name: str, count: int, default: int) -> list[int]:
    """An attribute with `count` entries, none of which may lie below the default."""
    values = op.attr(name) or [default] * count
    if len(values) != count:
        raise Clash(f"`{name}` has {len(values)} entries, but this input needs {count}", (0, "rank"))
    if min(values, default=default) < default:
        raise Clash(f"`{name}` can't be {show(values)}", code="node.attribute")
    return values


def geometry(op: Op, rank: int) -> list[tuple[int, tuple[int, int], int]]:
    """For each spatial axis: the stride, the pads and the dilation."""
    pads = per_axis(op, "pads", 2 * rank, 0)
    return list(
        zip(per_axis(op, "strides", rank, 1), zip(pads, pads[rank:]), per_axis(op, "dilations", rank, 1))
    )


def pads_to_same(op: Op) -> bool:
    return bool(op.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER").startswith("SAME"))


def slid(op: Op, area: Shape, kernel: Shape, *, is_pooling: bool = False) -> Shape:
    result = []
    for size, width, (stride, pads, dilation) in zip(area, kernel, geometry(op, len(area))):
        if pads_to_same(op):
            count = (size + (stride - 1)) // stride
            is_short = is_pooling and dilation > 1 and width.value != 1
            result.append(_pooled_without_room(op, count, width, stride, dilation) if is_short else count)
            continue
        pads = (0, 0) if op.attr("auto_pad") == "VALID" else pads
        window = width, stride, pads, dilation, op.attr("ceil_mode") == 1
        result.append(_pooled(op, size, *window) if is_pooling else slide(size, *window))
    return result


def _pooled_without_room(op: Op, count: Size, width: Size, stride: int, dilation: int) -> Size:
    """onnxruntime pads for `count` windows as if they were not dilated, so fewer may fit."""
    padded = (count - 1) * stride + width
    fewer = _pooled(op, padded, width, stride, (0, 0), dilation, op.attr("ceil_mode") == 1)
    if fewer.value != count.value:
        message = f"onnxruntime pads as if there were no dilation: {fewer} elements for the spec's {count}"
        op.breaches.insert(0, Clash(message, count, code=operator_code(op.name, "spec")))
    return fewer


def _pooled(
    op: Op, size: Size, width: Size, stride: int, pads: tuple[int, int], dilation: int, ceil: bool
) -> Size:
    """onnxruntime's pooling may give no element at all, and rounds towards 0 where the spec rounds down."""
    count = slide(size, width, stride, pads, dilation, ceil, least=0 if ceil or stride == 1 else None)
    if ceil or stride == 1 or holds(count >= 1):
        return count
    # So a window that is too wide by less than a stride still gives one element.
    rounded_up = slide(size, width, stride, (pads[0], pads[1] + stride - 1), dilation, least=None)
    reach, room = (width - 1) * dilation + 1, size + sum(pads)
    complaint = f"the window is wider than the padded input: {reach} vs {room}"
    require(rounded_up >= 0, complaint, size, width)
    with op.tolerated():
        require(count.equals(rounded_up), complaint, size, width)
    return count.max(rounded_up.min(1))


def kernel_attribute(op: Op) -> Shape:
    widths = op.attr("kernel_shape") or []
    if min(widths, default=1) < 1:
        raise Clash(f"`kernel_shape` can't be {show(widths)}", code="node.attribute")
    return [Size(width) for width in widths]
