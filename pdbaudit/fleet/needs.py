"""What a command will read, so that a server is asked for no more."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from pdbaudit.fleet.selection import Selection
from pdbaudit.formats.programs import Program

if TYPE_CHECKING:
    from pdbaudit.fleet.catalogs import Catalogs


@dataclass(frozen=True)
class Needs:
    """A source may return more than this, never less."""

    selection: Selection = field(default_factory=Selection)  # whose copies
    facts: frozenset[str] | None = frozenset()  # top-level names; None is every fact
    code_names: frozenset[str] = (
        frozenset()
    )  # classes and defines, with who runs them; shell patterns
    # More of them, each wanted only if its type is exported.
    code_by_type: Mapping[str, frozenset[str]] = field(default_factory=dict)
    node_blocks: bool = False
    fragments: bool = True  # the nodes' own concat files and fragments
    related_resources: bool = False  # local resources that exports collide with or depend on
    file_texts: bool = False  # what nodes write beside exports, in drop-in folders and line edits
    programs: tuple[Program, ...] = ()  # those that a policy adds, for their drop-in folders
    only_node: str | None = None  # one receiver is enough
    with_diffs: bool = False  # the text of concat files is printed
    everything: bool = False
    again: bool = False  # the second read of one audit

    @property
    def wrapped_files(self) -> bool:
        """The text of each File inside an exported define, which only blame shows."""
        return self.everything or self.only_node is not None


class Source(Protocol):
    def read(self, needs: Needs) -> "Catalogs": ...
