import os
import signal
import subprocess
import sys
import textwrap

import pytest
from expectations import ROOT

# An engine on our hooks that needs no PyTorch.
ENGINE = """
    import anftrace

    def fail():
        tracer = anftrace.Tracer(anftrace.Adapter())
        with tracer.enter_evaluator("graph"), tracer.enter_node("add"):
            raise anftrace.annotate(TypeError("3 is not 4"), code="toy.clash")
"""


class Project:
    """A folder of files, and real Python processes that run in it."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "NO_COLOR": "1", "PYTHONPATH": str(ROOT)}
        self.environment.pop("PYTEST_ADDOPTS", None)
        self.write("engine.py", ENGINE)

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")

    def python(self, *arguments, stdin=""):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
            # A job in the background ignores Ctrl-C, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *arguments, stdin=""):
        return self.python("-m", "anftrace", "run", *arguments, stdin=stdin)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
