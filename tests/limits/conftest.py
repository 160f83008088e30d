import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import anftrace

_CAPS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
"""


@pytest.fixture
def capped(tmp_path):
    """Run a script in a process with little memory, and with time enough for anything but a hang."""

    def run(script):
        tests = Path(__file__).parent
        folders = [Path(anftrace.__file__).parents[1], tests, tests.parent]
        settings = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        command = [sys.executable, "-c", _CAPS + textwrap.dedent(script)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def command(capped):
    """The exit code of a capped command, and all that it prints. `lowered` maps constants to values."""

    def run(line, lowered=None):
        printed = capped(f"""
            import importlib, sys
            from anftrace.cli import main
            for name, value in {lowered or {}}.items():
                module, _, constant = name.rpartition(".")
                module = importlib.import_module("anftrace." + module)
                assert hasattr(module, constant)
                setattr(module, constant, value)
            sys.stderr = sys.stdout
            print(main({line.split()}))
        """)
        said, _, code = printed.rstrip().rpartition("\n")
        return int(code), " ".join(said.split())

    return run
