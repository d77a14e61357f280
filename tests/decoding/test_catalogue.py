import re
import sys
from pathlib import Path

import pytest

from decoding import rules
from decoding.catalogue import BUILTIN, find_components


@pytest.fixture
def add_rule_file(tmp_path, monkeypatch):
    """Writes a module that is in `decoding/rules/` as far as Python can tell."""
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    yield lambda name: (tmp_path / "new.py").write_text(f"from decoding import Rule\nclass {name}(Rule): pass\n")
    del sys.modules["decoding.rules.new"]


def test_a_rule_in_a_new_file_is_found(add_rule_file):
    add_rule_file("BrandNew")
    assert find_components().keys() - BUILTIN.keys() == {"brand_new"}


def test_a_new_rule_cannot_silently_replace_another(add_rule_file):
    add_rule_file("TopK")
    with pytest.raises(ImportError, match="defines top_k, which another module defines too"):
        find_components()


def test_every_rule_and_search_method_has_a_row_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "strategies.md").read_text(encoding="utf-8")
    first_columns = " ".join(re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE))
    missing = BUILTIN.keys() - set(re.findall(r"`(\w+)", first_columns))
    assert not missing, "add these to a table of docs/strategies.md"
