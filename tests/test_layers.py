"""Imports go one way, as docs/architecture.md says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_package_imports_only_from_those_below_it():
    layers = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert {path.parent.name for path in ROOT.glob("sparsefuse/*/__init__.py")} == set(layers)
    for path in ROOT.glob("sparsefuse/**/*.py"):
        own = path.relative_to(ROOT / "sparsefuse").parts[0]
        above = layers[: layers.index(own)] if own in layers else layers
        imported = re.findall(r"from sparsefuse(?:\.| import )(\w+)", path.read_text())
        assert own == "__main__.py" or not set(imported) & set(above), path
