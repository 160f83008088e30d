"""The operators of classical machine learning."""

from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, Size, same


@rule("ai.onnx.ml.Scaler ai.onnx.ml.Imputer ai.onnx.ml.Normalizer")
def per_feature(op: Op) -> Shape:
    x = op.axes(0, least=1)
    for name in ("scale", "offset"):
        if len(op.attr(name, ())) > 1:
            same(x[min(1, len(x) - 1)], len(op.attr(name)), f"the features and `{name}` differ in number")
    return x


@rule("ai.onnx.ml.LinearRegressor ai.onnx.ml.SVMRegressor")
def regressor(op: Op) -> Shape:
    *samples, features = op.axes(0, least=1)
    targets = op.positive("targets", 1)
    if op.name == "LinearRegressor":
        same(features * targets, len(op.attr("coefficients", ())), "the features don't fit the coefficients")
    return [samples[0] if samples else Size(1), Size(targets)]


@rule("TfIdfVectorizer")
def count_ngrams(op: Op) -> None:
    starts = op.attr("ngram_counts")
    shortest, longest = op.positive("min_gram_length"), op.positive("max_gram_length")
    if not shortest <= longest <= len(starts) or op.attr("max_skip_count") < 0:
        message = f"can't count {shortest}- to {longest}-grams in a pool of up to {len(starts)}-grams"
        raise Clash(f"{message}, skipping {op.attr('max_skip_count')}", code="node.attribute")
    pool = op.attr("pool_int64s") or op.attr("pool_strings") or ()
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise Clash(f"pool entries {start} to {end} are no whole {length}-grams", code="node.attribute")
