import sys
from pathlib import Path

from tests.commands import ROOT, call


def test_imports_run_down_the_layers():
    call(Path(sys.executable).with_name("lint-imports"), "--no-cache", cwd=ROOT)
