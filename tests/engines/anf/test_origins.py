import pytest
from expectations import ROOT, only_fault
from hypothesis import given
from hypothesis import strategies as st

from anftrace.engines import anf

STEPS = [
    "x.T",
    "np.tanh(x) * 2",
    "np.concatenate([x, x], axis=1)",
    "x[1:]",
    "x[:, ::2]",
    "x.reshape(x.shape[1], -1)",
    "x.T @ x",
    "np.zeros((len(x) + 1, 3))",
    "swap((x, x.T))[0]",
    "(lambda t: t.sum(0, keepdims=True))(x)",
]


@pytest.mark.parametrize("inline", [False, True])
def test_changing_an_input_axis_changes_only_the_axes_whose_origins_name_it(tmp_path, inline):
    @given(st.lists(st.sampled_from(STEPS), max_size=4), st.integers(0, 1), st.integers(0, 1))
    def holds(steps, changed, watched):
        body = "".join(f"    x = {step}\n" for step in steps)
        probe = f"    return {'x' if watched else 'x.T'} @ np.zeros((9999, 1))\n"
        (tmp_path / "m.py").write_text(
            f"import numpy as np\ndef swap(p): return p[1], p[0]\ndef f(x):\n{body}{probe}"
        )
        shapes = [40, 60], [40 + 20 * (changed == 0), 60 + 20 * (changed == 1)]
        old, new = (
            anf.check(f"{tmp_path}/m.py:f", [s], inline=inline).diagnostics[0].origins[0] for s in shapes
        )
        assert all(step.effect != "unknown" for step in old.steps)
        assert old.size == new.size or changed in [step.index for step in old.steps if step.op == "input"]

    holds()


def test_help_is_checked():
    inputs = ["f32[32,784]", "f32[784,128]", "f32[128,10]"]
    assert only_fault(anf.check(f"{ROOT}/samples/mlp.py:model", inputs)).help == "passes with w2=f32[10,128]"
