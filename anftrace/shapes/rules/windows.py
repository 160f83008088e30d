"""A window that slides along one axis, as in convolution and pooling."""

from anftrace.shapes.demands import require
from anftrace.shapes.sizes import Size, as_size


def slide(
    size: Size,
    kernel: Size | int,
    stride: int = 1,
    pads: tuple[int, int] = (0, 0),
    dilation: int = 1,
    ceil: bool = False,
    *,
    least: int | None = 1,
) -> Size:
    """How many places the window takes: at least `least`, which not every library has at 1."""
    kernel = as_size(kernel)
    reach = (kernel - 1) * dilation + 1
    spare = sum(pads) + stride + (stride - 1 if ceil else 0)
    last_start = pads[0] + stride - 1  # Rounding up, the last window must still start before the end pad.
    if reach.number is not None:
        offset = min(spare - reach.number, last_start) if ceil else spare - reach.number
        count = ((size + offset) // stride).also_from(kernel)
    else:
        count = ((size + spare - reach).min(size + last_start) if ceil else size + spare - reach) // stride
    if least is not None and (fits := count >= least) is not True:
        require(
            fits, f"the window is wider than the padded input: {reach} vs {size + sum(pads)}", size, kernel
        )
    return count


def spread(
    size: Size,
    kernel: Size | int,
    stride: int = 1,
    pads: tuple[int, int] = (0, 0),
    dilation: int = 1,
    extra: int = 0,
    *,
    least: int = 1,
) -> Size:
    """The reverse of `slide`, as in a transposed convolution: how far `size` windows reach."""
    kernel = as_size(kernel)
    offset = (kernel - 1) * dilation + (1 + extra - stride - sum(pads))
    length = (size * stride + (offset if offset.number is None else offset.number)).also_from(kernel)
    if (fits := length >= least) is not True:
        require(fits, f"the pads leave {length} elements of an input of size {size}", size, kernel)
    return length
