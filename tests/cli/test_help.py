import contextlib

import pytest

from anftrace.cli import main
from anftrace.render.files import FORMATS


@pytest.mark.parametrize("command", ["check", "run", "draw", "show", "profile"])
def test_help_names_every_suffix_that_can_be_written(command, capsys):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    about_outputs = capsys.readouterr().out.partition("--output FILE")[2].partition("repeat it")[0]
    assert [suffix for suffix in FORMATS if suffix not in about_outputs] == []
