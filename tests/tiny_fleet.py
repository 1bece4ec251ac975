"""Catalogs put together by hand, for cases that no compiled site holds."""

from datetime import UTC, datetime

from pdbaudit.audit.loading import load_fleet
from pdbaudit.model.catalogs import Catalogs, Export, Holdings, Node
from pdbaudit.model.codes import codes
from pdbaudit.model.needs import Needs
from pdbaudit.puppet.resources import Ref, Resource, strings

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MANIFEST = "/etc/puppetlabs/code/environments/production/manifests/site.pp"


class TinyFleet:
    """A source. Each node is given as its facts, among which `environment` may stand."""

    def __init__(self, **nodes):
        self.nodes = [
            Node(name, facts.get("environment", "production"), True, NOW, facts)
            for name, facts in sorted(nodes.items())
        ]
        self.code = {node.name: code for code, node in enumerate(self.nodes)}
        self.exports, self.resources, self.containers = [], [], []
        self.copies, self.declared, self.classes = [], [], set()

    def include(self, name, *nodes, **parameters):
        for node in nodes:
            if (name, node) not in self.classes:
                self.classes.add((name, node))
                self.declare(node, "Class", name.capitalize(), **parameters)

    def declare(self, node, type_, title, **parameters):
        self.declared.append((self.code[node], len(self.resources)))
        self.resources.append(Resource(type_, title, parameters, MANIFEST, 99))

    def export(self, node, type_, title, *, to=(), by="sink", inside="source", line=1, **given):
        """`to` lists the nodes whose class `by` has collected it, which may be the exporter."""
        tags = frozenset([inside, type_.lower(), *strings(given.get("tag"))])
        expanded = node in to and type_ not in ("File", "Host")
        where = {"node": self.code[node], "tags": tags, "containers": (inside,)}
        self.exports.append(Export(type_, title, given, MANIFEST, line, expanded=expanded, **where))
        self.include(inside, node)
        self.include(by, *to)
        self.containers.append(Ref("Class", by.capitalize()))
        self.resources.append(Resource(type_, title, given))
        held = len(self.resources) - 1, len(self.containers) - 1
        self.copies += [(self.code[receiver], *held) for receiver in to if receiver != node]

    def read(self, needs):
        return Catalogs(
            "a tiny fleet",
            NOW,
            self.nodes,
            self.exports,
            self.resources,
            self.containers,
            Holdings(*codes(self.copies).reshape(-1, 3).T.copy()),
            Holdings(*codes(self.declared).reshape(-1, 2).T.copy()),
            code_names={name for name, _ in self.classes},
            fact_names={name for node in self.nodes for name in node.facts},
        )

    def load(self, manifests=None):
        return load_fleet(self, Needs(), manifests)
