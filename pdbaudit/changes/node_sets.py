"""A set of nodes as a number with a bit for each, and as the state holds it."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence


def members(nodes: int) -> Iterator[int]:
    bits = f"{nodes:b}"[::-1]
    number = bits.find("1")
    while number >= 0:
        yield number
        number = bits.find("1", number + 1)


def union(sets: Iterable[int]) -> int:
    nodes = 0
    for each in sets:
        nodes |= each
    return nodes


def renumbered(nodes: int, places: Sequence[int]) -> int:
    return sum(1 << places[number] for number in members(nodes))


def packed(nodes: int) -> str:
    raw = nodes.to_bytes((nodes.bit_length() + 7) // 8, "little")
    return base64.b64encode(zlib.compress(raw)).decode()


def unpacked(text: str, size: int) -> int:
    """Raises ValueError unless it is a set of `size` nodes."""
    try:
        nodes = int.from_bytes(zlib.decompress(base64.b64decode(text)), "little")
    except zlib.error as error:
        raise ValueError("a set of nodes cannot be read") from error
    if nodes.bit_length() > size:
        raise ValueError("a set of nodes has one that is not listed")
    return nodes
