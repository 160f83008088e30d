"""The `ai.onnx.ml` operators for which ONNX has no rule."""

from anftrace.engines._shared.sizes import Shape, Size, same
from anftrace.engines.onnx.op import Op, rule


@rule("Scaler Imputer Normalizer", domain="ai.onnx.ml")
def per_feature(op: Op) -> Shape:
    x = op.axes(0, least=1)
    for name in ("scale", "offset"):
        if len(op.attr(name, ())) > 1:
            same(x[min(1, len(x) - 1)], len(op.attr(name)), f"the features and `{name}` differ in number")
    return x


@rule("LinearRegressor SVMRegressor", domain="ai.onnx.ml")
def regressor(op: Op) -> Shape:
    *samples, features = op.axes(0, least=1)
    targets = op.positive("targets", 1)
    if op.name == "LinearRegressor":
        same(features * targets, len(op.attr("coefficients", ())), "the features don't fit the coefficients")
    return [samples[0] if samples else Size(1), Size(targets)]
