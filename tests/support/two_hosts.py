"""Fleets of two hosts, n1 and n2, that each export something and collect what both export.

In every template, `@` stands for the host's number.
"""

from tests.support.catalog import FRAGMENT

# What `fleet.alarms()` returns if each host's fragment leaks to the other.
FRAGMENTS_LEAK = [("host-local", "n1", "n1", "n2"), ("host-local", "n2", "n2", "n1")]
# The same, as `host_local_leaks` returns it.
BOTH_WAYS = [("n1", "n2"), ("n2", "n1")]


def numbered(template):
    """Return the text of n1 and the text of n2."""
    return [template.replace("@", number) for number in "12"]


def exchange_fragments(fleet, path, template, head="", foot=""):
    """Have each host assemble a file from its own head, both hosts' fragments and its own foot."""
    for host in fleet.sharing(numbered(template), path=path, local=head):
        host.declare(FRAGMENT, "foot", target=path, content=foot, order="99")


def exchange_resources(fleet, type_, title, **templates):
    """Have each host export one resource with these parameters, and collect both."""
    hosts, exports = [fleet.host("n1"), fleet.host("n2")], []
    for host, number in zip(hosts, "12", strict=True):
        export = host.export(type_, title.replace("@", number))
        for name, template in templates.items():
            export["parameters"][name] = template.replace("@", number)
        exports.append(export)
    for host in hosts:
        host.collect(exports)


def host_local_leaks(fleet):
    """Return the exporter and the receiver of each flow that host-local calls an error."""
    return [alarm[2:] for alarm in fleet.alarms() if alarm[0] == "host-local"]
