"""Plugins as pip leaves them, but in a folder of the test's own."""

import os
import subprocess
import sys

from expectations import ROOT


def register(folder, points):
    for name, value in points.items():
        (info := folder / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[anftrace.engines]\n{name} = {value}\n")


def anftrace_with(folder, *arguments):
    """Run the command in `folder`, whose plugins it then finds."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}
    command = [sys.executable, "-m", "anftrace", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
