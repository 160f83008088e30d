"""One real IPython, in a process of its own, runs the cells in order."""

import json

SHELL = """
    import json, sys
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    shell, results = InteractiveShell.instance(colors="nocolor"), {}
    for name, cell in json.load(sys.stdin).items():
        with capture_output() as seen:
            shell.run_cell(cell, store_history=True)
        results[name] = seen.stdout + seen.stderr, [o.data.get("image/svg+xml") for o in seen.outputs]
    print(json.dumps(results))
"""
MODEL = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return torch.cat([x, x[:, ::2]])
"""
CELLS = {
    "load": "%load_ext anftrace",
    "nothing yet": "%anftrace",
    "other engine": "import engine, sys; print('torch' in sys.modules); engine.fail()",
    "healthy": MODEL + "early = torch.ones(2, 6)",
    "watched": "Net()(early)",
    "again": "%anftrace",
    "awaits": "import asyncio\nawait asyncio.sleep(0)\nearly.view(5)",
    "nested": "get_ipython().run_cell('early.view(7)');",
    "filter": "import warnings\nwarnings.simplefilter('error', UserWarning)",
    "filtered": "try: warnings.warn('x')\nexcept UserWarning: print('raised')",
    "warned": "(torch.ones(4, 1) - torch.ones(4)).mean();",
    "no tensors": "1 / 0",
    "off": "%anftrace off",
    "quiet": "early.view(5)",
    "quiet, explained": "%anftrace",
    "unload": "%unload_ext anftrace",
    "unwatched": "Net()(early)",
    "afterwards": "%load_ext anftrace\n%anftrace",
}


def test_a_notebook(project):
    project.write("shell.py", SHELL)
    project.environment["IPYTHONDIR"] = str(project.folder / "ipython")
    done = project.python("shell.py", stdin=json.dumps(CELLS))
    assert done.stderr == ""
    results = json.loads(done.stdout)
    text = {name: printed for name, (printed, _) in results.items()}

    assert text["load"] == text["healthy"] == text["off"] == text["unload"] == ""
    assert "no cell has failed" in text["nothing yet"]
    assert text["other engine"].startswith("False\n") and "error[toy.clash]" in text["other engine"]

    traceback, _, report = text["watched"].partition("error[")
    assert "RuntimeError" in traceback and "__torch_function__" not in traceback
    assert "f32[2,3]" in report and "early = torch.ones(2, 6)" in report and "library" not in report
    assert text["again"] == "error[" + report
    assert text["awaits"].count("error[") == text["nested"].count("error[") == 1

    assert text["warned"].startswith("warning[")
    assert text["filtered"] == "raised\n"
    assert not any("error[" in text[name] for name in ("no tensors", "quiet", "unwatched"))
    assert "early: f32[2,6]" in text["quiet, explained"]
    assert "f32[2,3]" in text["afterwards"] and "nothing was recorded" in text["afterwards"]
    for name in ("watched", "afterwards"):
        (image,) = results[name][1]
        assert "<svg" in image and "cat" in image
