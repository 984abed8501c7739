"""Renders the Jinja templates of this package to HTML files."""

from pathlib import Path

import jinja2
import tomli_w

from fslkit.storage.ownership import check_output_file, write_output_text

_HEADER = "<!doctype html>\n<!-- fslkit report -->"
_OUTPUT_FLAG = "--report (--out for `fsl report`)"


def check_page_target(path: Path) -> None:
    check_output_file(path, _OUTPUT_FLAG)


def write_html(path: Path, template: str, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fslkit.reports", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"toml": tomli_w.dumps}
    page = environment.get_template(template).render(values)
    write_output_text(path, f"{_HEADER}\n{page}", _OUTPUT_FLAG)
