"""A blamed file, in each format."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.blame import BlamedFile
from pdbaudit.output.terminal import Terminal
from pdbaudit.puppet.names import host_name, short_path

COLUMNS = (
    "line",
    "text",
    "host",
    "declared_at",
    "fragment",
    "inside",
    "collected",
    "note",
    "order",
    "collector",
)
_SCREENFUL = 20


def write_blame(stream: TextIO, file: BlamedFile, output_format: str) -> None:
    if output_format == "plain":
        stream.write(printable(file.text, keep="\n\t") if stream.isatty() else file.text)
    elif output_format == "json":
        as_json.write_array(stream, map(as_json.dumps, _records(file)))
    elif output_format == "csv":
        as_csv.write_csv(stream, COLUMNS, _records(file))
    else:
        _write_table(stream, file)


def _records(file: BlamedFile) -> Iterator[dict[str, Any]]:
    for number, text, part in file.lines():
        origin = {column: getattr(part, column) for column in COLUMNS[2:]}
        yield {"line": number, "text": text, **origin}


def _write_table(stream: TextIO, file: BlamedFile) -> None:
    terminal = Terminal(stream)
    stream.write(terminal.paint(printable(f"{file.path} on {file.node}"), "bold") + "\n")
    if file.not_joined:
        stream.write(terminal.paragraph(f"Note: {file.not_joined}.") + "\n")
    hosts = {part.host: printable(host_name(part.host) or "?") for part in file.parts}
    if len(set(hosts.values())) < len(hosts):
        hosts = {host: printable(host or "?") for host in hosts}
    places = {part.declared_at: printable(short_path(part.declared_at)) for part in file.parts}
    host_width = max(map(len, hosts.values()), default=0)
    place_width = max(map(len, places.values()), default=0)
    order_width = max((len(printable(part.order)) for part in file.parts), default=0)
    digits = len(str(file.text.count("\n") + 1))
    for part, lines in groupby(file.lines(), key=lambda line: line[2]):
        origin = f"{hosts[part.host]:{host_width}}  {places[part.declared_at]:{place_width}}"
        origin += f"  {printable(part.order):{order_width}}" if order_width else ""
        origin = terminal.paint(origin, "warning" if part.collected else "faint")
        if part.note and (part.text or "").count("\n") > _SCREENFUL:
            stream.write(terminal.paragraph(part.note, "  v ") + "\n")
        for number, text, _ in lines:
            shown = printable(text.removesuffix("\n"), keep="\t")
            stream.write(f"{origin}  {number or '?':>{digits}}| {shown}".rstrip(" ") + "\n")
        if part.note:
            stream.write(terminal.paragraph(part.note, "  ^ ") + "\n")
    collected = (part for part in file.parts if part.collector)
    for collector, parts in grouped(collected, lambda part: part.collector).items():
        senders = some(sorted({hosts[part.host] for part in parts}))
        stream.write(
            terminal.paragraph(f"The text from {senders} is collected by {collector}.") + "\n"
        )
    if file.info:
        stream.write(terminal.paragraph(f"{file.info}.", "info  ") + "\n")
