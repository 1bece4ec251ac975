"""The key of the digests in a report's state. Without it, no guess at a value can be tested."""

import secrets
from pathlib import Path

from pdbaudit.output.destination import atomic_file

NAME = ".pdbaudit-key"
_BYTES = 32


class ReportKey:
    """One that is lost, or is another user's, costs one run's account of the flows."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / NAME
        try:
            self._stored = self._path.read_bytes() if self._path.is_file() else b""
        except OSError:
            self._stored = b""
        self.value = self._stored if len(self._stored) == _BYTES else secrets.token_bytes(_BYTES)

    def save(self) -> None:
        if self.value != self._stored:
            with atomic_file(self._path, private=True) as stream:
                stream.write(self.value)
