"""What convolutions and pooling share: a window that slides over the spatial axes."""

from anftrace.engines.onnx.operators.op import Op
from anftrace.shapes import Clash, Shape, Size, show, slide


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


def slid(op: Op, area: Shape, kernel: Shape, *, least: int = 1) -> Shape:
    result = []
    for size, width, (stride, pads, dilation) in zip(area, kernel, geometry(op, len(area))):
        if pads_to_same(op):
            result.append((size + (stride - 1)) // stride)
            continue
        pads = (0, 0) if op.attr("auto_pad") == "VALID" else pads
        result.append(slide(size, width, stride, pads, dilation, op.attr("ceil_mode") == 1))
        if result[-1].number is not None and result[-1].value < least:
            reach = dilation * (width.value - 1) + 1
            message = f"the window is wider than the padded input: {reach} vs {size.value + sum(pads)}"
            raise Clash(message, size, width)
    return result


def kernel_attribute(op: Op) -> Shape:
    widths = op.attr("kernel_shape") or []
    if min(widths, default=1) < 1:
        raise Clash(f"`kernel_shape` can't be {show(widths)}", code="node.attribute")
    return [Size(width) for width in widths]
