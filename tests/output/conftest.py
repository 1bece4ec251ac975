import pytest


@pytest.fixture
def hosts(fleet):
    """Return a fleet in which a and b each export a Host to both c and d. d is in staging."""
    senders = [fleet.host(name, facts={"role": "web"}) for name in "ab"]
    exports = [host.export("Host", host.name, ip=f"192.0.2.{n}") for n, host in enumerate(senders)]
    fleet.host("c", facts={"role": "lb"}).collect(exports, comment="invented")
    fleet.host("d", "staging").collect(exports)
    return fleet
