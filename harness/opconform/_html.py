"""The report as one self-contained page."""

from collections.abc import Mapping
from typing import Any

import jinja2

from ._summary import cell_status, cells


def render(report: Mapping[str, Any]) -> str:
    loader = jinja2.PackageLoader("opconform", "_templates")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    return template.render(report=report, cells=cells(report["results"]), cell_status=cell_status)
