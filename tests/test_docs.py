import re

import pytest

from tests.commands import ROOT


def test_the_flag_reference_is_up_to_date():
    from scripts.flag_reference import page

    assert (ROOT / "docs" / "reference" / "flags.md").read_text() == page()


@pytest.mark.parametrize(
    "page", [*ROOT.glob("[CR]*.md"), *sorted((ROOT / "docs").rglob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
