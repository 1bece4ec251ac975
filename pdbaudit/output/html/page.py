"""Fills in the template. It escapes all text, and the page may run only its own script."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import TextIO

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.compare.report import Comparison
from pdbaudit.model.findings import SEVERITIES
from pdbaudit.model.selection import Selection
from pdbaudit.output.changes import what_changed, when
from pdbaudit.output.html import diagram
from pdbaudit.output.html.cards import cards

MOST_LISTED = 300
LONGEST_TEXT = 4_000


def write_page(stream: TextIO, comparison: Comparison, show_values: bool) -> None:
    audit = comparison.audit
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    ordered = sorted(
        comparison.open,
        key=lambda e: (SEVERITIES.index(e.finding.severity), e.change not in ("new", "grown")),
    )
    shown = cards(audit.fleet, ordered, show_values)
    routes = diagram.routes_of(audit)
    page = _template().generate(
        security_policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        comparison=comparison,
        audit=audit,
        selection=list(_as_flags(audit.selected.selection)),
        cards=shown,
        on_page={card.open.finding.id for card in shown},
        routes=routes,
        diagram=diagram.diagram_of(routes),
        columns=(diagram.SENDERS, diagram.CARGO, diagram.COLLECTORS),
        most=MOST_LISTED,
    )
    stream.writelines(page)


def _as_flags(selection: Selection) -> Iterator[str]:
    for name, values in vars(selection).items():
        for value in values:
            yield f"--{name.removesuffix('s')} {value}"


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_readable,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        counted=count,
        some=some,
        when=when,
        what_changed=what_changed,
        fitted=_fitted,
        number="{:,}".format,
    )
    return environment.from_string(_asset("report.html"))


def _readable(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return _fitted(printable(str(value), keep="\n\t"), LONGEST_TEXT)


def _fitted(text: str, length: int) -> str:
    """Both ends are kept, since the names of one module differ at the end."""
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"


def _asset(name: str) -> str:
    return files("pdbaudit.output.html").joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
