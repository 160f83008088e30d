"""A position that a model records may name any file. Only the model's own source is quoted or told of."""

import os
import sys

import pytest

from anftrace import Diagnostic, Location, Report
from anftrace.info.location import pin
from anftrace.info.source import is_local
from anftrace.report.records import Node

SOURCE = """KEY = "CANARY"
pick = lambda: "CANARY"
class Net:
    def forward(self, x):
        return x @ self.w
TOKEN = "CANARY"
def connect():
    return "CANARY"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "settings.py").write_text(SOURCE)
    return str(tmp_path / "settings.py")


@pytest.mark.parametrize("function", ["forward", "Net.forward"])
def test_a_line_inside_the_recorded_function_is_quoted(file, function):
    assert "x @ self.w" in Location(file, 5, function=function, recorded=True).format()


def test_live_code_is_quoted_anywhere(file):
    assert "CANARY" in Location(file, 1).format()


@pytest.mark.parametrize(
    "claim",
    [
        {"line": 1, "function": "forward"},
        {"line": 1, "function": "<module>"},
        {"line": 2, "function": "<lambda>"},
        {"line": 2, "function": "pick"},
        {"line": 3, "function": "Net"},
        {"line": 8},
        {"line": 8, "function": "forward"},
        {"line": 5, "end_line": 6, "function": "forward"},
        {"line": 5, "end_line": 8, "text": "return x @ self.w"},
        {"line": 1, "text": 'KEY = "guess"', "function": "forward"},
        {"line": 1, "col": 500},
        {"line": 500},
        {"line": 1, "as_of": 0},
    ],
)
def test_any_other_position_reads_as_if_there_were_no_file(file, claim):
    direct = Location(file, **claim, recorded=True)
    unmarked = Location(file, **claim)
    places = [
        direct,
        Location("m.py", 1, caller=unmarked, recorded=True),
        Location(None, origins=(Location("m.py", 1), unmarked), recorded=True),
        Location("m.py", 1, origins=(Location(None, origins=(unmarked,), recorded=True),)),
    ]

    def told():
        return [pin(place) for place in places]

    with_the_file = told()
    os.remove(file)
    assert with_the_file == told()


def test_a_change_is_told_of_only_in_the_models_own_source(file):
    assert "has changed" in Location(file, 5, text="return x", function="forward", recorded=True).format()


def test_a_stored_report_is_recorded(file):
    stored = Report((Diagnostic("error", "c", "m", node=Node("n", location=Location(file, 1))),)).to_json()
    assert "CANARY" not in Report.from_json(stored).diagnostics[0].node.location.format()


def test_a_link_is_judged_by_its_target(file, tmp_path):
    (tmp_path / "notes.txt").write_text(SOURCE)
    for name, target in ("good.py", "settings.py"), ("bad.py", "notes.txt"), ("loop.py", "loop.py"):
        (tmp_path / name).symlink_to(target)
        shown = Location(str(tmp_path / name), 5, function="forward", recorded=True).format()
        assert ("self.w" in shown) == (name == "good.py")


@pytest.mark.skipif(sys.platform == "win32", reason="there, these spellings would name a host")
@pytest.mark.parametrize("prefix", ["//", "\\\\", "/\\", "\\/", "\\\\?\\UNC\\", "\\??\\UNC\\", "file://"])
def test_a_network_path_is_never_touched(file, prefix, tmp_path, monkeypatch):
    path = prefix + file.lstrip("/")  # Here `//tmp` is only `/tmp`, so a slip would reach no host.
    (tmp_path / "link.py").symlink_to(path)
    assert is_local(file) and not is_local(str(tmp_path / "link.py"))
    touched = []
    with monkeypatch.context() as patch:
        for name in "stat", "lstat", "readlink":
            patch.setattr(os, name, lambda path, **_: touched.append(path))
        shown = Location(path, 5, function="forward", recorded=True).format()
    assert (touched, shown) == ([], f"{path}:5")
