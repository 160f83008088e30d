import re

import pytest

from anftrace.cli import main


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANFTRACE_DEBUG", "1")  # An internal error must not pass for a refusal.
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture
def run(capsys):
    """The exit code, and what was printed. A refusal prints its one line."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        err = re.sub(r"(?m)^note: .* quotes? source from .*\n", "", err)
        assert err.count("\n") == (status == 2), err
        return status, err if status == 2 else out

    return run
