"""A folder that stands in for the machine, so that no test meets its real settings."""

import os

from click.testing import CliRunner

from pdbaudit.cli.main import main
from pdbaudit.sources.puppetdb.connection import puppet_files


class Machine:
    def __init__(self, folder, monkeypatch):
        self.root = folder
        monkeypatch.setattr(puppet_files, "ROOT", folder)
        monkeypatch.setenv("HOME", str(folder / "home"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        monkeypatch.delenv("XDG_STATE_HOME", raising=False)
        for name in list(os.environ):
            if name.startswith("PDBAUDIT_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)

    def write(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


def pdbaudit(*args, stdin=None):
    return CliRunner().invoke(main, list(map(str, args)), input=stdin, catch_exceptions=False)
