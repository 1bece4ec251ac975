"""Whether all the code and data that a fix's receivers run could be read.

Any class may require a copy, and any Hiera value may name one. A node that loses such a copy stops
compiling, so a fix is not proven while some of either is missing or unreadable.
"""

from collections import defaultdict
from functools import cache, cached_property, partial
from pathlib import Path

from pdbaudit.audit.loading import load_fleet
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.declared import ResourcesByNode
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.hiera_keys import variables_of
from pdbaudit.fleet.needs import Needs, Source
from pdbaudit.fleet.selection import Selection
from pdbaudit.manifests.hiera_data import DataFile, read_data_files
from pdbaudit.puppet.resources import FRAGMENT, reference_refs

# Puppet makes the first two classes itself, and what concat declares is known without its code.
_NEED_NO_MANIFEST = {"main", "settings", "concat", FRAGMENT.lower()}


class UnseenCode:
    def __init__(self, fleet: Fleet, source: Source) -> None:
        self._fleet, self._source = fleet, source
        self._manifests = fleet.manifests
        self._data_files = cache(self._read_data_files)
        self._unreadable_manifests = cache(self._find_unreadable_manifests)
        self._unseen_on = cache(self._find_unseen)

    def reason(self, lost: Flows) -> str:
        """Return why the end of these flows cannot be proven harmless, or nothing."""
        for node in sorted(lost.receivers):
            if reason := self._unseen_on(node):
                return reason
        for type_ in sorted({export.type for export in lost.exports}):
            if unread := self._manifests.references.unreadable(type_):
                return f"{some(unread)} cannot be read, and may name a copy that would be lost"
        if files := self._data_naming_a_copy(lost):
            return (
                f"Hiera data in {some(files)} names a copy, which a node may require and would lose"
            )
        return ""

    def _find_unseen(self, node: Node) -> str:
        """Return what a node runs or reads that is missing or unreadable, or nothing."""
        for name, problem in self._unreadable_manifests(node.environment):
            if not name or node in self._fleet.instances.of(name):
                return f"{node.name} runs code that cannot be read ({problem})"
        if missing := self._missing_code.get(node.name):
            return (
                f"{node.name} runs {some(missing)}, which no manifest defines, and which may need "
                "a copy that would be lost. Add the missing modules with --manifests"
            )
        if not self._manifests.has_main_manifest(node.environment) and self._node_blocks[node]:
            return f"{node.name} runs a node block, and --manifests has no main manifest"
        for file in self._data_files(node.environment):
            if file.problem and self._may_read(node, file):
                return (
                    f"Hiera's {self._shown(file.path, node)} cannot be read ({file.problem}), and "
                    f"the data of {node.name} may name a copy that would be lost"
                )
        return ""

    @cached_property
    def _node_blocks(self) -> ResourcesByNode:
        return self._fleet.declared.by_node(["Node"])

    def _find_unreadable_manifests(self, environment: str | None) -> list[tuple[str, str]]:
        """Return the class in each, if it is one's, and the problem."""
        warnings = self._manifests.unreadable_in([environment], self._fleet.catalogs.code_names)
        return [(self._manifests.code_name_of(each), str(each)) for each in warnings]

    @cached_property
    def _missing_code(self) -> dict[str, list[str]]:
        """Return, by certname, the classes and defines that a node runs and no manifest defines."""
        fleet, manifests = self._fleet, self._manifests
        classes = {resource.ref.code_name for resource in fleet.declared.of_type("Class")}
        known_code = {*classes, *fleet.catalogs.classes_on_server, *manifests.uninstalled_modules()}
        environments = {node.environment for node in fleet.nodes if node.audited}
        names = []
        for name in sorted(fleet.catalogs.code_names - _NEED_NO_MANIFEST):
            # Any other name may be a native type's, which has no manifest.
            is_code = name in known_code or "::" in name
            if is_code and not all(manifests.defines(each, name) for each in environments):
                names.append(name)
        if names and fleet.catalogs.classes_on_server:
            # The server has said who runs only the classes that the audit needed.
            no_copies = Selection(types=("Class",))
            needs = Needs(no_copies, code_names=frozenset(names), fragments=False)
            fleet = load_fleet(self._source, needs)

        missing = defaultdict(list)
        for name in names:
            for node in fleet.instances.of(name):
                if not manifests.defines(node.environment, name):
                    missing[node.name].append(name)
        return missing

    def _read_data_files(self, environment: str | None) -> list[DataFile]:
        """Return the files that matter in the global layer, the environment and its modules."""
        autoloader = self._manifests.autoloader(environment)
        folders = [repository.home for repository in autoloader.repositories]
        in_use = {name.partition("::")[0] for name in self._fleet.catalogs.code_names}
        modules = [module.home for name, module in autoloader.modules.items() if name in in_use]
        # The environment comes first, and a code directory after it.
        own = folders[0] if folders else Path()
        code_directory = own.parent.parent if own.parent.name == "environments" else own
        files = []
        for folder in dict.fromkeys(folders + modules):
            files += read_data_files(folder, own, code_directory)
        return files

    def _shown(self, path: Path, node: Node) -> str:
        """Return a path from the node's environment down, if it is in it."""
        for repository in self._manifests.autoloader(node.environment).repositories:
            if path.is_relative_to(repository.home):
                return str(path.relative_to(repository.home))
        return str(path)

    def _may_read(self, node: Node, file: DataFile) -> bool:
        return not file.level or file.level.may_name(file.path, variables_of(self._fleet, node))

    def _data_naming_a_copy(self, lost: Flows) -> list[str]:
        """Return the Hiera files that spell the name of a copy which a node reading them loses."""
        found = set()
        environments = lost.receiver.mapped(lambda node: node.environment or "")
        for _, losing in lost.grouped(environments):
            for file in self._data_files(losing.receivers[0].environment):
                named = losing.where(export=partial(self._names, file))
                for node in named.receivers:
                    if self._may_read(node, file):
                        found.add(self._shown(file.path, node))
                        break
        return sorted(found)

    def _names(self, file: DataFile, export: Export) -> bool:
        """Tell whether a file spells the name of an export, or of something that it declares."""
        for ref in reference_refs(export).union(self._fleet.exports.expansion_of(export.ref)):
            for type_, title in file.references:
                if type_ != ref.type.lower():
                    continue
                if title == ref.title if isinstance(title, str) else title.could_be(ref.title):
                    return True
        return False
