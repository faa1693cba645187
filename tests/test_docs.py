import re
import runpy

import pytest

from clrl.config.files import presets
from tests.helpers import ROOT


@pytest.mark.parametrize("name", ["agents.md", "methods.md"])
def test_generated_tables_are_up_to_date(name):
    page = ROOT / "docs" / name
    text = page.read_text(encoding="utf-8")
    assert "<!-- end -->" in text
    assert runpy.run_path(ROOT / "scripts/make_docs.py")["renewed"](page) == text, "run scripts/make_docs.py"


@pytest.mark.parametrize(("kind", "name"), [("agents", "methods.md"), ("envs", "sequences.md")])
def test_every_preset_is_in_the_docs(kind, name):
    assert {*presets(kind)} <= {*re.findall(r"`([\w-]+)`", (ROOT / "docs" / name).read_text(encoding="utf-8"))}
