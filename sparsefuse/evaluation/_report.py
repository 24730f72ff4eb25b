"""A comparison's tables, record and page."""

import json
import os
import platform
import urllib.parse
from importlib import metadata
from typing import Any

import jinja2

from sparsefuse.evaluation import _tables as tables
from sparsefuse.evaluation._results import Comparison
from sparsefuse.metrics._table import METRICS

_LIBRARIES = "sparsefuse", "numpy", "scipy", "numba", "scikit-image", "pillow"


def report_texts(comparison: Comparison, settings: dict[str, Any]) -> dict[str, str]:
    """Return each file's text by its name."""
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    record = {
        "versions": versions | {"python": platform.python_version()},
        "task": comparison.task,
        "metrics": comparison.metrics,
        **settings,
        "failures": comparison.failures,
    }
    record_text = json.dumps(record, indent=2, default=str)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sparsefuse.evaluation", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["url"] = lambda path: urllib.parse.quote(os.fsencode(path))
    page = environment.get_template("index.html").render(
        comparison=comparison, metrics=METRICS, tables=tables, record=record_text
    )
    return {
        "run.json": record_text + "\n",
        "scores.csv": tables.scores_csv(comparison),
        "summary.md": tables.markdown_table(comparison),
        "summary.tex": tables.latex_table(comparison),
        "index.html": page,
    }
