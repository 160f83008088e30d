import base64
import json
import re

SHELL = """
    import json, os, sys
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    import anftrace

    shell = InteractiveShell.instance()
    tracer = anftrace.Tracer(anftrace.Adapter())
    try:
        with tracer.enter_evaluator("graph"), tracer.enter_node("<script>add"):
            raise anftrace.annotate(TypeError("<b>3</b> is not 4"), code="toy.clash")
    except TypeError as error:
        report = shell.user_ns["report"] = anftrace.capture(error)
    with capture_output() as seen:
        shell.run_cell("display(report); print(report)")
        os.environ["PATH"], sys.modules["pygraphviz"] = "", None
        shell.run_cell("display(report)")
    shown = [output.data for output in seen.outputs]
    print(json.dumps([anftrace.format_text(report), repr(report), seen.stdout + seen.stderr, *shown]))
"""


def test_a_report_shows_itself(project):
    project.write("shell.py", SHELL)
    project.environment["IPYTHONDIR"] = str(project.folder / "ipython")
    text, short, printed, drawn, undrawn = json.loads(project.python("shell.py").stdout)
    assert printed == text == drawn["text/plain"] + "\n" == undrawn["text/plain"] + "\n"
    assert short == "<Report: error, ['toy.clash']>"
    assert re.findall(r"<(\w+)", drawn["text/html"]) == ["pre", "img"]
    assert re.findall(r"<(\w+)", undrawn["text/html"]) == ["pre"]
    assert "&lt;b&gt;3&lt;/b&gt; is not 4" in undrawn["text/html"]
    image = base64.b64decode(re.search(r'base64,([^"]+)', drawn["text/html"])[1]).decode()
    assert "<svg" in image and "&lt;script&gt;add" in image
