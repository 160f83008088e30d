"""The operators of classical machine learning."""

from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, Size, product, require, same


@rule("ai.onnx.ml.Scaler ai.onnx.ml.Imputer ai.onnx.ml.Normalizer")
def per_feature(op: Op) -> Shape:
    x = op.axes(0, least=1)
    for name in ("scale", "offset"):
        if len(op.attr(name, ())) > 1:
            same(x[min(1, len(x) - 1)], len(op.attr(name)), f"the features and `{name}` differ in number")
    if len(imputed := op.attr("imputed_value_floats") or op.attr("imputed_value_int64s", ())) > 1:
        with op.tolerated():
            same(x[min(1, len(x) - 1)], len(imputed), "the features and the imputed values differ in number")
    if op.name == "Normalizer":
        _samples_and_features(op)
    return x


def _samples_and_features(op: Op) -> tuple[Size, Size]:
    """A list is a single sample."""
    x = op.axes(0, least=1)
    if len(x) > 2:
        op.axes(0, 2)
    return x[0] if len(x) == 2 else Size(1), x[-1]


def _count_classes(op: Op) -> int:
    names = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
    return max(len(op.attr(name, ())) for name in names)


def _check_coefficients(op: Op, features: Size, rows: int) -> None:
    count = len(op.attr("coefficients", ()))
    message = f"{features} features need {features * rows} coefficients, but the model has {count}"
    require(features * rows <= count, message, features)
    with op.tolerated():
        require((features * rows).equals(count), message, features)


@rule("ai.onnx.ml.LinearRegressor")
def linear_regressor(op: Op) -> Shape:
    (samples, features), targets = _samples_and_features(op), op.positive("targets", 1)
    _check_coefficients(op, features, targets)
    return [samples, Size(targets)]


@rule("ai.onnx.ml.LinearClassifier")
def linear_classifier(op: Op) -> tuple[Shape, Shape]:
    (samples, features), rows = _samples_and_features(op), len(op.attr("intercepts", ()))
    _check_coefficients(op, features, rows)
    return [samples], [samples, Size(2 if (rows, _count_classes(op)) == (1, 2) else rows)]


def _check_support_vectors(op: Op, features: Size, vectors: int, rows: int) -> None:
    """Without support vectors the machine is linear, with `rows` of coefficients."""
    width = len(op.attr("support_vectors" if vectors else "coefficients", ())) // max(vectors or rows, 1)
    same(features, width, "the input's features differ from those that the model takes")


@rule("ai.onnx.ml.SVMRegressor")
def support_vector_regressor(op: Op) -> Shape:
    samples, features = _samples_and_features(op)
    _check_support_vectors(op, features, op.attr("n_supports", 0), 1)
    return [samples, Size(1)]


@rule("ai.onnx.ml.SVMClassifier")
def support_vector_classifier(op: Op) -> tuple[Shape, Shape]:
    (samples, features), classes = _samples_and_features(op), _count_classes(op)
    vectors = sum(op.attr("vectors_per_class", ()))
    _check_support_vectors(op, features, vectors, classes)
    is_by_pair = vectors and classes > 2 and not op.attr("prob_a")
    return [samples], [samples, Size(classes * (classes - 1) // 2 if is_by_pair else classes)]


@rule("ai.onnx.ml.TreeEnsemble ai.onnx.ml.TreeEnsembleRegressor ai.onnx.ml.TreeEnsembleClassifier")
def trees(op: Op) -> Shape | tuple[Shape, Shape]:
    samples, features = _samples_and_features(op)
    read = op.attr("nodes_featureids", ())
    if op.name != "TreeEnsemble":  # which lists its leaves apart
        read = [feature for feature, mode in zip(read, op.attr("nodes_modes", ())) if mode != b"LEAF"]
    last = max(read, default=0)
    message = f"the trees read feature {last}, but the input has only {features}"
    require(features > last, message, features, code="index.range")
    if op.name == "TreeEnsembleClassifier":
        return [samples], [samples, Size(_count_classes(op))]
    return [samples, Size(op.attr("n_targets"))]


@rule("ai.onnx.ml.Binarizer ai.onnx.ml.CategoryMapper ai.onnx.ml.LabelEncoder")
def each_element(op: Op) -> Shape:
    return op.axes(0)


@rule("ai.onnx.ml.OneHotEncoder")
def one_hot(op: Op) -> Shape:
    return [*op.axes(0), Size(len(op.attr("cats_int64s") or op.attr("cats_strings", ())))]


@rule("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(op: Op) -> Shape:
    *samples, features = op.axes(0, least=1)
    for index in op.followed(1) or ():
        message = f"can't take feature {index} of {features}"
        require((index >= 0) & (index < features), message, index, features, code="index.range")
    return [*(samples or [Size(1)]), product(op.axes(1))]


@rule("ai.onnx.ml.ZipMap")
def label_scores(op: Op) -> None:
    same(_samples_and_features(op)[1], _count_classes(op), "the scores and the labels differ in number")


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
