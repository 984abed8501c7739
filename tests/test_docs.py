import re
import tomllib
from pathlib import Path

import pytest
import results_page
import write_components

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("writer", [results_page, write_components], ids=lambda each: each.__name__)
def test_generated_page_is_up_to_date(writer):
    assert writer.PAGE.read_text(encoding="utf-8") == writer.render(), "Run make docs."


def test_every_record_has_a_row():
    rows = {row.name for table in results_page.read_tables().values() for row in table.rows}
    assert {each.stem for each in results_page.RESULTS.glob("*.json")} <= rows


def test_contributing_lists_the_layers_in_order_and_only_files_that_exist():
    text, core = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"), ROOT / "core" / "fslkit"
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["importlinter"][
        "contracts"
    ]
    assert re.findall(r"^\| `(\w+)/`", text, re.M) == contracts[0]["layers"]
    paths = re.findall(r"`([\w/]+\.pyi?)`", text)
    assert [path for path in paths if not ((core / path).exists() or (ROOT / path).exists())] == []


def test_doc_links_resolve():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if heading else []
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            broken += [f"{page.name}: {file}#{heading}"] * (not target.exists() or heading not in ["", *anchors])
    assert broken == []
