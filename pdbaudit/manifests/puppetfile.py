"""Which modules a control repository's Puppetfile installs, and where."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from pdbaudit.manifests.layout import Module, absolute, text_if_any

_STRING_OR_COMMENT = re.compile(r"""('[^'\n]*'|"[^"\n]*")|#.*|^=begin(?s:.*?)(?:^=end|\Z)""", re.M)
_STATEMENT = re.compile(r"""(?:^|;)[ \t]*(mod|moduledir)[\s(]*['"]([^'"\n]*)['"]""", re.M)
_LOCAL = re.compile(r"\blocal(?::|\s*=>)\s*true\b")
_INSTALL_PATH = re.compile(r"""\binstall_path(?::|\s*=>)\s*['"]([^'"\n]*)['"]""")


class Puppetfile:
    """It is Ruby, but is never run: only names and folders that are written out count."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self._folders: dict[str, Path] = {}
        text = _STRING_OR_COMMENT.sub(r"\1", text_if_any(repository / "Puppetfile"))
        pieces = _STATEMENT.split(text)
        moduledir = "modules"
        for keyword, argument, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            if keyword == "moduledir":
                moduledir = argument
            elif not _LOCAL.search(rest):
                name = re.split("[-/]", argument)[-1]
                install_path = _INSTALL_PATH.search(rest)
                parent = install_path[1] if install_path else moduledir
                self._folders[name] = absolute(repository / parent / name)

    def uninstalled(self, module_paths: Collection[Path]) -> list[str]:
        """The modules that are neither where it would put them, nor in one of these folders."""
        absent = []
        for name, folder in self._folders.items():
            if not any((parent / name).is_dir() for parent in (folder.parent, *module_paths)):
                absent.append(name)
        return absent

    def installs(self, module: Module) -> bool:
        folder = self._folders.get(module.name)
        if folder is None:
            return False
        if module.home.parent == folder.parent:
            return True
        # Modules may have been installed apart from a checkout that lacks them.
        return not module.home.is_relative_to(self._repository) and not os.path.isdir(folder)  # noqa: PTH112
