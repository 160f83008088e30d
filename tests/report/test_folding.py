from hypothesis import given
from hypothesis import strategies as st

from anftrace import Location
from anftrace.report.folding import Fold, fold
from anftrace.report.records import Call


def calls(names):
    """A frame per letter. Capitals are library code."""
    return [Call(n, location=Location("site-packages/l.py" if n.isupper() else "m.py", 1)) for n in names]


def folded(names):
    return [entry.text if isinstance(entry, Fold) else names[entry] for entry in fold(calls(names))]


def test_a_short_stack_is_whole():
    assert folded("abb") == ["a", "b", "b"]


def test_recursion():
    assert folded("m" + "f" * 50) == ["m", "f", "the frame above repeats 48 more times", "f"]


def test_mutual_recursion():
    assert folded("fg" * 20 + "z") == ["f", "g", "the 2 frames above repeat 19 more times", "z"]


def test_one_name_at_other_lines_is_no_cycle():
    assert fold([Call("f", location=Location("m.py", line)) for line in range(6)]) == list(range(6))


def test_library_frames_between_user_frames():
    assert folded("aBCDeF") == ["a", "3 library frames", "e", "F"]
    assert folded("a" + "BC" * 10 + "d") == ["a", "20 library frames", "d"]


def test_a_stack_of_library_frames_alone_is_shown():
    assert folded("ABC") == ["A", "B", "C"]


def test_recursion_through_a_library_is_not_counted_as_library():
    assert folded("fL" * 20 + "z") == ["f", "1 library frame", "the 2 frames above repeat 19 more times", "z"]


@given(st.lists(st.tuples(st.text("abcLM", min_size=1, max_size=4), st.integers(1, 9)), min_size=1))
def test_every_frame_is_shown_or_counted(runs):
    names = "".join(cycle * count for cycle, count in runs)
    entries = fold(calls(names))
    position = 0
    for entry in entries:
        assert isinstance(entry, Fold) or entry == position
        position += entry.frames if isinstance(entry, Fold) else 1
    assert (position, entries[-1]) == (len(names), len(names) - 1)
    assert len(entries) <= 10
