import re
import sys
from pathlib import Path

import grimp

from fairseq_fsic.training.recipes import NAMES
from tests.commands import ROOT, call

SOURCES = sorted((ROOT / "fairseq_fsic").rglob("*.py"))


def test_imports_run_down_the_layers():
    call(Path(sys.executable).with_name("lint-imports"), "--no-cache", cwd=ROOT)


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("fairseq_fsic", cache_dir=None, exclude_type_checking_imports=True)
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module):
            assert not graph.chain_exists(imported, module), (module, imported)


def test_no_logic_asks_for_a_recipes_name_or_whether_a_model_is_pretrained():
    name = f'"({"|".join(NAMES)})"'
    asks = re.compile(rf"(?<!confidence )[=!]= {name}|{name} (not )?in |isinstance\(.*Pretrained")
    assert [p.name for p in SOURCES if p.parent.name != "vlm" and asks.search(p.read_text())] == []
