"""Flows as CSV and as JSON. A cell is encoded once for all the rows that share it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import TextIO

from pdbaudit.fleet.flows import Flows
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.rows import origin_cells, site_cells


def write_csv_rows(
    stream: TextIO, flows: Flows, columns: Sequence[str], constant: Mapping[str, str]
) -> None:
    on_terminal = stream.isatty()
    runs = _runs(flows, columns, lambda _, text: as_csv.encoded_cell(text, on_terminal), constant)
    for before, receivers, after in runs:
        start, end = ",".join([*before, ""]), ",".join(["", *after]) + "\r\n"
        stream.write(start + (end + start).join(receivers) + end)


def json_objects(flows: Flows, keys: Sequence[str], constant: Mapping[str, str]) -> Iterator[str]:
    for before, receivers, after in _runs(flows, keys, as_json.member, constant):
        start, end = ", ".join(before), ", ".join(after)
        for receiver in receivers:
            yield f"{{{start}, {receiver}, {end}}}"


def _runs(
    flows: Flows,
    columns: Sequence[str],
    encode: Callable[[str, str], str],
    constant: Mapping[str, str],
) -> Iterator[tuple[list[str], list[str], list[str]]]:
    """Rows that differ only in the receiver: the cells before it, each one, the cells after."""
    at = columns.index("receiver")
    encode = lru_cache(1 << 12)(encode)
    receiver = cache(lambda node: encode("receiver", node.name if node else ""))
    for first, receivers in flows.runs():
        cells = {**constant, **origin_cells(first.origin), **site_cells(first.collected_at)}
        encoded = [encode(column, cells.get(column, "")) for column in columns]
        yield encoded[:at], list(map(receiver, receivers)), encoded[at + 1 :]
