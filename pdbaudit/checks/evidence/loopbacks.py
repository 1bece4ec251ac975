"""Host entries that make a peer's name mean the node itself."""

from collections import defaultdict

from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import strings

_USUAL_LOOPBACKS = ("127.0.0.1", "127.0.1.1", "::1")


def loopback_entries(fleet: Fleet) -> dict[Export, str]:
    """Return the Host entries that put their exporter's name on a loopback address.

    Each comes with a guess that this is meant, or with "".
    """
    by_address: dict[str, list[Export]] = defaultdict(list)
    for export in fleet.exports.of_type("Host"):
        address = str(export.parameters.get("ip"))
        if export.parameters.get("ensure") == "absent":
            continue
        if (address.startswith("127.") or address == "::1") and _names_its_exporter(export):
            by_address[address].append(export)
    found: dict[Export, str] = {}
    for address, exports in by_address.items():
        guess = "a loopback address for each peer may be the near end of a tunnel"
        if address in _USUAL_LOOPBACKS or len({export.node for export in exports}) > 1:
            guess = ""
        found |= dict.fromkeys(exports, guess)
    return found


def _names_its_exporter(export: Export) -> bool:
    given = export.parameters
    names = strings([given.get("name", export.title), given.get("host_aliases")])
    own = host_name(export.node.name).lower()
    return any(name.lower().partition(".")[0] == own for name in names)
