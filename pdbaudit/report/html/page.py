"""Fills in the templates. They escape all text, and the page may run only its own script."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import TextIO

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from pdbaudit.common.escaping import printable
from pdbaudit.common.masking import mask
from pdbaudit.common.wording import count, some
from pdbaudit.report.comparison import Comparison
from pdbaudit.report.html import diagram, entries
from pdbaudit.report.html.cards import cards
from pdbaudit.report.html.hosts import LONGEST_TITLE, Hosts
from pdbaudit.report.html.overview import OLD_AFTER, Overview
from pdbaudit.report.html.routes import groupings
from pdbaudit.report.mail import what_changed, when

MOST_LISTED = 300
LONGEST_TEXT = 4_000
_WIDER_THAN_A_PHONE = re.compile(r"\S{30,}")
_JOINT = re.compile(r"::|[/._](?=\w)")


def write_page(stream: TextIO, comparison: Comparison, show_values: bool, by: str = "") -> None:
    """`by` is what the drawing is first grouped by, if not the role."""
    audit = comparison.audit
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    hosts = Hosts(audit.fleet.nodes)
    shown = cards(comparison, hosts, show_values)
    template = _environment().get_template("report.html")
    page = template.generate(
        security_policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        comparison=comparison,
        audit=audit,
        overview=Overview(comparison),
        hosts=hosts,
        cards=shown,
        on_page={card.open.finding.id for card in shown},
        groupings=groupings(audit, by),
        resolved=entries.resolved(comparison),
        accepted=entries.accepted(comparison),
        not_rechecked=entries.not_rechecked(comparison),
    )
    stream.writelines(page)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(_asset),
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
        breakable=_breakable,
        diagram=diagram.diagram_of,
        number="{:,}".format,
    )
    environment.globals.update(
        most=MOST_LISTED,
        longest_title=LONGEST_TITLE,
        old_after=OLD_AFTER,
        columns=(diagram.SENDERS, diagram.CARGO, diagram.RECEIVERS),
    )
    return environment


def _readable(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return _fitted(printable(str(value), keep="\n\t"), LONGEST_TEXT)


def _breakable(text: str) -> Markup:
    """A long path or class name may break at its joints, so that it need not elsewhere."""
    escaped = str(escape(_readable(text)))
    return Markup(_WIDER_THAN_A_PHONE.sub(lambda word: _JOINT.sub(r"\g<0><wbr>", word[0]), escaped))


def _fitted(text: str, length: int) -> str:
    """Both ends are kept, since the names of one module differ at the end."""
    text, half = mask(text), (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"


def _asset(name: str) -> str:
    return files("pdbaudit.report.html").joinpath("templates").joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
