"""Python itself is the judge of how a program runs: the same output, on both streams, and the same end."""

import signal
import zipapp

import pytest

WHO_AM_I = """
    import sys
    print(sorted((k, v if isinstance(v, str | None) else type(v).__name__) for k, v in globals().items()))
    print(sys.argv, sys.orig_argv[1:], sys.path, sys.modules["__main__"].__dict__ is globals())
    print(sys.stdin.read(), "torch" in sys.modules)
"""
SPAWNS = """
    import multiprocessing, pickle

    class Point:
        pass

    def echo(point):
        return point

    if __name__ == "__main__":
        print(type(pickle.loads(pickle.dumps(Point()))))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(type(pool.apply(echo, [Point()])))
"""
OUTLIVES = """
    import atexit, pickle, sys, threading

    class Point:
        pass

    def late():
        threading.main_thread().join()
        print("thread", len(pickle.dumps(Point())), sys.argv)

    atexit.register(lambda: print("atexit", repr(getattr(sys, "last_value", None))))
    threading.Thread(target=late).start()
    1 / 0
"""
SIGNALLED = """
    import atexit, os, signal, time
    atexit.register(print, "atexit")
    try:
        signal.raise_signal(signal.{})
    finally:
        print("finally")
"""
SCRIPTS = {
    "exit": ("import sys; print('out'); sys.exit(7)", 7),
    "exit with a message": ("raise SystemExit('no data')", 1),
    "chained errors": ("try:\n    {}['k']\nexcept KeyError as e:\n    raise OSError('bad') from e", 1),
    "syntax error": ("print('never')\nx = = 1\n", 1),
    "latin-1": ("# coding: latin-1\nprint(ascii('é'))", 0),
    "own excepthook": ("import sys\nsys.excepthook = lambda *e: print(e[2].tb_lineno, e[1])\n1 / 0", 1),
    "excepthook exits": ("import sys\nsys.excepthook = lambda *e: sys.exit(9)\n1 / 0", 9),
    "excepthook fails": ("import sys\nsys.excepthook = lambda *e: [][0]\n1 / 0", 1),
    "closed streams": ("import sys\nsys.stdout.close()\nsys.stderr = None\n1 / 0", 1),
    "missing import": ("import sys\nsys.modules['torch'] = None\nimport torch", 1),
    "spawn": (SPAWNS, 0),
    "threads and atexit": (OUTLIVES, 1),
    "ctrl-c": (SIGNALLED.format("SIGINT"), -signal.SIGINT),
    "sigterm": (SIGNALLED.format("SIGTERM"), -signal.SIGTERM),
}


def as_python_does(project, *arguments):
    theirs, ours = project.python(*arguments, stdin="typed"), project.run(*arguments, stdin="typed")
    assert (ours.stdout, ours.stderr, ours.returncode) == (theirs.stdout, theirs.stderr, theirs.returncode)
    return ours


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_ends_as_under_python(project, name):
    source, status = SCRIPTS[name]
    project.write("train.py", source)
    assert as_python_does(project, "train.py").returncode == status


@pytest.mark.parametrize("start", ["app/main.py", "./link.py", "-m app.main", "-m app", "app", "app.pyz"])
def test_a_program_sees_what_python_shows_it(project, start):
    project.write("app/main.py", WHO_AM_I)
    project.write("app/__main__.py", WHO_AM_I)
    (project.folder / "link.py").symlink_to("app/main.py")
    zipapp.create_archive(project.folder / "app")
    like_ours = ["-o", "x.svg", "--after", "--", "-m", "--help", "-h", "--out", "--lo", "-v", "", "a b"]
    assert as_python_does(project, *start.split(), *like_ours).stdout.endswith("typed False\n")


@pytest.mark.parametrize(("source", "status"), [(SPAWNS, 0), (OUTLIVES, 1)], ids=["spawn", "failure"])
def test_a_module_ends_as_under_python(project, source, status):
    project.write("app/main.py", source)
    assert as_python_does(project, "-m", "app.main").returncode == status


def test_a_missing_module_is_pythons_to_refuse(project):
    assert "No module named absent" in as_python_does(project, "-m", "absent").stderr


def test_a_module_that_is_merely_called_torch_runs(project):
    project.write("torch.py", "flame = 1")
    project.write("train.py", "import torch\nprint(torch.flame)")
    assert as_python_does(project, "train.py").stdout == "1\n"
