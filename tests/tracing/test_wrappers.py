import pytest

from anftrace import Tracer, capture


@pytest.mark.parametrize(
    ("wrapper", "is_noted"),
    [(TypeError("in pass 2:\nbad size"), False), (TypeError("gave up"), True), (OSError("bad size"), True)],
)
def test_a_wrapper_that_only_quotes_the_error_gets_no_note(wrapper, is_noted):
    with pytest.raises(TypeError) as caught, Tracer().enter_node("n"):
        raise TypeError("bad size\nand details")
    wrapper.__cause__ = caught.value
    assert bool(capture(wrapper).diagnostics[0].notes) == is_noted
