"""Children and scratch files, when we or they are killed. Only processes that a test starts get signals."""

import errno
import io
import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
from expectations import ROOT

from anftrace.cli import main

UNET = ROOT / "samples/unet.onnx"
PROFILE = ["profile", UNET, "--input", "x=[1,3,64,64]"]


def until(found, seconds=60):
    """Generous, since it only has to catch a hang."""
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture
def start(tmp_path):
    started = []
    (tmp_path / "scratch").mkdir()

    def start(*words, **options):
        environment = {**os.environ, "TMPDIR": str(tmp_path / "scratch"), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "anftrace", *map(str, words)]
        started.append(psutil.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.communicate()


def runtime_of(process, folder):
    until(lambda: list(folder.glob("scratch/*/ran.onnx")))
    return next(c for c in process.children(recursive=True) if "profile_main" in " ".join(c.cmdline()))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_nothing_outlives_a_profile(start, tmp_path, name):
    process = start(*PROFILE, "--runs", 10_000_000)
    runtime = runtime_of(process, tmp_path)
    process.send_signal(getattr(signal, name))
    assert process.wait(60) == (130 if name == "SIGTERM" else -getattr(signal, name))
    until(lambda: has_ended(runtime) and not list(tmp_path.glob("scratch/anftrace-*")))


def test_a_child_that_is_killed_is_no_error_in_the_model(start, tmp_path):
    process = start(*PROFILE, "--runs", 10_000_000)
    runtime_of(process, tmp_path).kill()
    assert process.wait(60) == 2
    assert "onnxruntime was killed from outside by SIGKILL" in process.stderr.read()


def test_no_room_for_scratch_files_is_no_error_in_the_model(start):
    process = start(*PROFILE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert process.wait(60) == 2
    assert "cannot use the temporary folder" in process.stderr.read()


def test_sigterm_ends_a_call_that_python_cant_interrupt(start, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import torch\nopen('begun', 'w').close()\nmodel = sum(range(10**14))\n"
    )
    process = start("check", "slow.py:model", "--input", "2")
    until((tmp_path / "begun").exists)
    time.sleep(0.1)
    process.terminate()
    assert process.wait(60) == 130


@pytest.mark.parametrize("other", [["-o", "./r.json"], ["--trace", "r.json"], ["--log", "link.json"]])
def test_two_outputs_with_one_path_are_refused(run, tmp_path, other):
    (tmp_path / "link.json").symlink_to("r.json")
    status, complaint = run("check", UNET, "-o", "r.json", *other)
    assert status == 2 and "the same place" in complaint
    assert not (tmp_path / "r.json").exists()


def test_a_closed_pipe_on_windows(tmp_path, monkeypatch):
    class Closed(io.TextIOWrapper):
        def write(self, text):
            raise OSError(errno.EINVAL, "Invalid argument")

    main(["check", str(UNET), "-o", "r.json"])
    with Closed(open(tmp_path / "out", "wb")) as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        patch.setattr(sys, "platform", "win32")
        assert main(["show", "r.json"]) == 0
