"""A report as a notebook shows it."""

from __future__ import annotations

import base64
import contextlib
import html

from anftrace.info.errors import InputError
from anftrace.render.diagram import to_graphviz
from anftrace.render.images import render
from anftrace.report.report import Report


def mime_bundle(report: Report) -> dict[str, str]:
    """The text above the diagram. A notebook shows only one entry, so the HTML holds both."""
    text = str(report)
    page = f'<pre style="line-height:1.25">{html.escape(text)}</pre>'
    if report.graph or any(diagnostic.graph for diagnostic in report.diagnostics):
        with contextlib.suppress(InputError):  # Without Graphviz, the text stands alone.
            # As an image, the SVG can neither run a script nor take on the notebook's styles.
            image = base64.b64encode(render(to_graphviz(report).source, "svg")).decode()
            page += f'<img alt="the graph" style="max-width:100%" src="data:image/svg+xml;base64,{image}">'
    return {"text/plain": text, "text/html": page}
