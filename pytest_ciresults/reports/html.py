"""The run as one page that works offline. Its script draws the timeline and the cases."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..results.load import Results
from ..util.text import storable
from . import tables
from .formatting import exact_duration
from .page_data import origin, page_data, remarks
from .summary import Summary

_PAGE = Path(__file__).with_name("page")


def as_html(results: Results, summary: Summary, folder: Path) -> str:
    """``folder`` is where the page will lie. Its links to logs start there."""
    link = summary.ci.get("url", "")
    return render_page(
        "page",
        ("data", "memory", "bars", "timeline", "gestures", "details", "cases"),
        summary=summary,
        origin=origin(results.legs),
        link=link if link.startswith(("https://", "http://")) else "",
        data=page_data(results, summary, folder),
        tables=tables,
        remarks=remarks(results),
    )


def render_page(template: str, scripts: Sequence[str], **facts: object) -> str:
    """The last of the ``scripts`` defines the ``listing`` that table.js shows."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    names = ("dom", *scripts, "table", "address")
    environment.globals["exact_duration"] = exact_duration
    page = environment.get_template(f"{template}.html").render(
        style=(_PAGE / "page.css").read_text(encoding="utf-8"),
        scripts=[(_PAGE / f"{name}.js").read_text(encoding="utf-8") for name in names],
        **facts,
    )
    return storable(page)
