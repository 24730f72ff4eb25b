import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from sparsefuse.cli import main
from tests.devices import SIMULATED, sized

# The first example of a test may compile a kernel, so there is no deadline.
settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=sized(60, 8), database=None
)
settings.load_profile("quick")
if SIMULATED:
    sys.setswitchinterval(1e-5)  # The simulator polls its threads without releasing the GIL.


@pytest.fixture(scope="session")
def shared():
    """The folder of research images and reference values, which cannot be redistributed."""
    folder = Path(os.environ.get("SPARSEFUSE_DATA", "../shared")).resolve()
    if not (folder / "data").is_dir():
        stop = pytest.fail if os.environ.get("SPARSEFUSE_REQUIRE_DATA") else pytest.skip
        stop("needs the research images: set SPARSEFUSE_DATA to their folder")
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command in a temporary folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
