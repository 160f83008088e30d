import linecache
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anftrace import Location, SourceLineTip
from anftrace.info.location import pin

PRODUCT = Location("m.py", 4, 5, 4, 10, text="y = x @ w")
SUM = Location("m.py", 5, 5, 5, 10, text="z = y + b")


def lines(location, *args, **kwargs):
    return location.format(*args, **kwargs).split("\n")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.py"


@pytest.mark.parametrize(
    ("tip", "expected"),
    [
        (SourceLineTip.DISCARD, ["y = x @ w"]),
        (SourceLineTip.NEXT_LINE, ["y = x @ w", "    ^~~~~"]),
        (SourceLineTip.IN_LINE, ["y = <x @ w>"]),
    ],
)
def test_tips_and_prefix(tip, expected):
    assert lines(PRODUCT, tip, prefix="# ") == ["# m.py:4:5", *(f"# {line}" for line in expected)]


@pytest.mark.parametrize(
    ("text", "span", "shown", "marks"),
    [
        ("\tif a:\tbad", "bad", "    if a:   bad", "            ^~~"),
        ("a\tb", "a\tb", "a   b", "^~~~~"),
        ("名前 = 重み + 1", "重み", "名前 = 重み + 1", "       ^~~~"),
        ("e\u0301 = cafe\u0301", "cafe\u0301", "e\u0301 = cafe\u0301", "    ^~~~"),
        ("'🙂'\t+ b", "b", "'🙂'    + b", "          ^"),
        ("'\x1b' + b", "+", "'\\x1b' + b", "       ^"),
    ],
)
def test_carets_count_cells(text, span, shown, marks):
    col = text.index(span) + 1
    assert lines(Location("m.py", 1, col, 1, col + len(span), text=text))[1:] == [shown, marks]


def test_a_span_of_several_lines():
    location = Location("m.py", 1, 5, 4, 4, text="y = f(a,\n\n      b\n  ) + 1")
    assert lines(location)[1:] == ["y = f(a,", "    ^~~~", "", "      b", "      ~", "  ) + 1", "  ~"]
    assert lines(location, SourceLineTip.IN_LINE)[1:] == ["y = <f(a,", "", "      b", "  )> + 1"]


def test_less_than_a_span():
    assert lines(Location("m.py", 1, 3, text="  ab")) == ["m.py:1:3", "  ab", "  ^"]
    assert lines(Location("m.py", 1, text="  ab")) == ["m.py:1", "  ab", "  ^~"]
    assert lines(Location("m.py")) == ["m.py"]
    assert lines(Location(None, via="fold")) == ["<unknown location>", "via fold"]


@given(st.text(), st.tuples(*[st.none() | st.integers(-2, 9)] * 4), st.sampled_from(SourceLineTip))
def test_any_span_of_any_text_is_safe_to_print(text, numbers, tip):
    shown = Location("m.py", *numbers, text=text + "\x1b\u202e\r.").format(tip)
    assert not set(shown) & set("\x1b\u202e\r\t")


def test_source_is_the_nearest_location_with_a_file():
    far = Location(None, origins=[PRODUCT])
    assert PRODUCT.source() is PRODUCT
    assert Location(None, origins=[far, SUM]).source() is SUM
    assert Location(None, origins=[Location(None)]).source() is None


def test_source_bears_a_long_chain_that_branches_and_joins():
    location = PRODUCT
    for _ in range(5000):
        location = Location(None, via="cse", origins=[location, location])
    assert location.source() is PRODUCT
    assert lines(location)[3:] == ["via cse"]


def test_passes_are_told_oldest_first_with_what_was_fused():
    fused = Location(None, via="fuse", origins=[PRODUCT, SUM, Location("m.py", 4, 5)])
    location = Location(None, via="layout", origins=[fused])
    assert lines(location, SourceLineTip.DISCARD) == [
        "m.py:4:5",
        "y = x @ w",
        "via fuse, layout",
        "also from m.py:5:5",
    ]
    assert lines(pin(location)) == lines(location)


def test_callers_are_told_innermost_first():
    inlined = Location(None, origins=[Location("a.py", 1, caller=Location("b.py", 2))], caller=SUM)
    assert lines(inlined) == ["a.py:1", "called from b.py:2", "called from m.py:5:5"]


@pytest.mark.parametrize(
    "data",
    [
        "#\né = 1\n".encode(),
        "#\r\né = 1\r\n".encode("utf-8-sig"),
        "#\ré = 1".encode(),
        "#\x0c\u2028\né = 1".encode(),
        "# coding: latin-1\né = 1\n".encode("latin-1"),
        "# coding: nonsense\né = 1\n".encode(),
        "#\né = 1\n".encode("utf-16"),
    ],
)
def test_encodings_and_line_ends(path, data):
    path.write_bytes(data)
    assert lines(Location(path, 2, 5, 2, 6))[1:] == ["é = 1", "    ^"]


def test_bytes_that_do_not_decode_are_marked(path):
    path.write_bytes("é = 1\n".encode("latin-1"))
    assert lines(Location(path, 1, 5))[1:] == ["\ufffd = 1", "    ^"]


def test_what_is_no_source_file_gives_the_position_alone(tmp_path):
    (tmp_path / "folder.py").mkdir()
    (tmp_path / "notes.txt").write_text("private\n")
    for name in ("missing.py", "folder.py", "notes.txt"):
        assert lines(Location(tmp_path / name, 1)) == [f"{tmp_path / name}:1"]
    assert lines(Location("nul\0.py", 1)) == ["nul\\x00.py:1"]


def test_a_changed_file_is_shown_with_a_caveat(path):
    path.write_text("old\n")
    location = Location(path, 1)
    assert lines(location, SourceLineTip.DISCARD)[1:] == ["old"]
    path.write_text("new\n")
    os.utime(path, (location.as_of + 5,) * 2)
    assert lines(location, SourceLineTip.DISCARD)[1:] == [
        "new",
        "the file has changed since, so this may be another line",
    ]


@pytest.mark.parametrize("span", [(2,), (1, 9), (1, 1, 3, 1)])
def test_a_span_that_the_file_cannot_hold_shows_no_line(path, span):
    path.write_text("x = 1\n")
    assert lines(Location(path, *span))[1:] == ["the file has changed: it no longer holds this span"]


def test_recorded_text_wins_over_the_file(path):
    path.write_text("new\n")
    assert lines(Location(path, 1, text="old\n"), SourceLineTip.DISCARD)[1:] == [
        "old",
        "as recorded; the file has changed since",
    ]


@pytest.mark.parametrize("name", ["<ipython-input-3-1f>", "ipykernel_7/123.py"])
def test_a_notebook_cell(name, monkeypatch):
    monkeypatch.setitem(linecache.cache, name, (12, None, ["a = 1\n", "b = 2\n"], name))
    assert lines(Location(name, 2, 5)) == [f"{name}:2:5", "b = 2", "    ^"]


def test_a_deleted_file_is_not_taken_for_a_cell(path):
    path.write_text("stale\n")
    assert linecache.getline(str(path), 1)
    path.unlink()
    assert lines(Location(path, 1))[1:] == []


def test_library_code_is_known_by_its_path():
    library = ["/v/site-packages/t/nn.py", r"C:\v\site-packages\t.py", "/usr/lib/python3.11/os.py"]
    own = ["model.py", "/p/lib/net.py", "/p/my-site-packages/a.py", None]
    assert [name for name in library + own if Location(name).in_library] == library
