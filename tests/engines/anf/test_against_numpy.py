"""Each covered operation gives NumPy's dtype and shape, and fails exactly where NumPy does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anftrace
from anftrace import Value
from anftrace.engines import anf

EXPRESSIONS = """
    a + b; a - b; a * b; a / b; a // b; a % b; a ** b; -a; a < b; a == b; a + 1; a * 2.5; a / 2; a @ b
    np.dot(a, b); np.maximum(a, b); np.minimum(a, 0); np.where(a, a, b); np.exp(a); np.log(a); np.tanh(a)
    np.sqrt(a); np.sin(a); np.cos(a); abs(a); np.exp(2) * a; np.sum(a, axis=I); a.sum()
    a.mean(I, keepdims=True); np.arange(I)
    a.max(axis=(I, J)); np.min(a); a.argmax(I); a.T; a.transpose(I, J); np.transpose(a, (I, J, 1))
    a.reshape(I, J); np.reshape(a, b.shape); a.reshape(len(a), -1); a.ravel(); np.expand_dims(a, I)
    a.squeeze(); np.squeeze(a, I); np.concatenate([a, b], axis=I); np.stack((a, b), I); np.zeros((I, J))
    np.ones(a.shape[I], dtype=np.int32); np.zeros_like(a); a.astype("float16"); a.astype(b.dtype)
    a[I]; a[I:J]; a[..., None, I::2]; a[::-1, J]; a[:I, ...]
    a.var(I); np.std(a); a.swapaxes(I, J); a[np.newaxis] * np.pi; a * a.size; a + int(b.sum()); a ** I; a + I
    a * float(b.sum()); np.zeros(min(a.ndim, I)); np.zeros(max(len(a), I)); a.copy()
"""
arrays = st.builds(
    np.ones,
    st.lists(st.sampled_from([1, 2, 2, 3, 0]), max_size=3),
    st.sampled_from(["bool", "int8", "uint8", "int32", "uint64", "int64", "float16", "float32", "float64"]),
)
small = st.integers(-2, 3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", [e.strip() for e in EXPRESSIONS.strip().replace("\n", ";").split(";")])
def test_an_operation_agrees_with_numpy(expression, tmp_path):
    decided = []

    @settings(max_examples=40)
    @given(arrays, arrays, small, small)
    def agrees(a, b, i, j):
        filled = expression.replace("I", str(i)).replace("J", str(j))
        (tmp_path / "m.py").write_text(f"import numpy as np\ndef f(a, b):\n    return ({filled},)\n")
        report = anf.check(f"{tmp_path}/m.py:f", [a, b])
        if report.verdict == "undecided":
            return
        decided.append(filled)
        try:
            result = eval(filled, {"np": np, "a": a, "b": b})
        except (ValueError, TypeError, IndexError, OverflowError):
            assert report.verdict == "error"
            return
        assert report.verdict == "ok", anftrace.format_text(report)
        [*_, packed] = anf.snapshot(f"{tmp_path}/m.py:f", [a, b]).listing[0].statements
        assert packed.node.value.items == (Value(str(result.dtype), result.shape),)

    agrees()
    assert len(decided) >= 5
