"""Times the manifest reader: python benchmarks/read_manifests.py [FOLDER...]

With no folder it generates 8,000 manifests, and fails if reading them takes 3 s of CPU.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from pdbaudit.manifests import Manifests, Scope, read_manifests, resolve

MODULES, CLASSES_EACH = 400, 20
CPU_LIMIT = 3.0
NODES = 2000
# In public repositories about one file in twenty has a collector or an export.
SHARING = 0.1

HEAD = """\
# @summary Manages one part of NAME.
#
# @param cluster The cluster that this node joins.
# @param options Merged over the module's defaults.
class NAME (
  String[1]                $cluster = 'main',
  Optional[Stdlib::Port]   $port    = undef,
  Hash[String, Any]        $options = { 'workers' => 4, 'log' => '/var/log/NAME' },
) {
"""
PARTS = [
    """\
  file { "/etc/NAME/${cluster}-NUMBER.conf":
    ensure  => file,
    owner   => 'root',
    mode    => '0644',
    content => epp('NAME/conf.epp', { 'port' => $port, 'host' => $facts['networking']['fqdn'] }),
    notify  => Service['NAME'],
  }
""",
    """\
  # The package has another name on each platform, and isn't always needed.
  case $facts['os']['family'] {
    'Debian':        { $package_NUMBER = 'NAME-server' }
    /^(RedHat|Suse)/: { $package_NUMBER = "NAME${facts['os']['release']['major']}" }
    default:         { fail("Unsupported: ${facts['os']['name']}") }
  }
""",
    """\
  $options.each |String $key, $value| {
    ini_setting { "NAME NUMBER ${key}": setting => $key, value => $value }
  }
""",
    """\
  $banner_NUMBER = @("END"/L)
    This file is managed by Puppet, for ${cluster}.
    Don't edit it: changes are lost at the next run.
    | END
""",
]
EXCHANGE = """\
  $group = downcase("${cluster}_${facts['zone']}")
  @@concat::fragment { "NAME ${trusted['certname']}": target => '/etc/peers', tag => $group }
  if $port {
    Concat::Fragment <<| tag == $group and target == '/etc/peers' |>> ~> Service['NAME']
  }
"""


def generate(root: Path) -> int:
    """Writes the manifests, and gives the number of collectors in them."""
    chance, planted = random.Random(1), 0
    for module in range(MODULES):
        folder = root / f"environments/production/modules/m{module}/manifests"
        folder.mkdir(parents=True)
        for number in range(CLASSES_EACH):
            parts = chance.choices(PARTS, k=chance.randint(2, 16))
            body = "\n".join(part.replace("NUMBER", str(n)) for n, part in enumerate(parts))
            if chance.random() < SHARING:
                body, planted = body + EXCHANGE, planted + 1
            text = f"{HEAD}{body}}}\n".replace("NAME", f"m{module}::c{number}")
            (folder / f"c{number}.pp").write_text(text)
    return planted


def measure(folders: list[Path]) -> tuple[Manifests, float]:
    start = time.process_time()
    manifests = read_manifests(folders)
    seconds = time.process_time() - start
    print(
        f"{manifests.files:,} manifests, {len(manifests.collectors):,} collectors, "
        f"{len(manifests.exports):,} exports, {len(manifests.warnings)} warnings: "
        f"{seconds:.2f} s of CPU"
    )
    return manifests, seconds


def measure_resolving(manifests: Manifests) -> None:
    collector = manifests.collectors[0]
    classes = {collector.container.name: {"cluster": "main", "port": 80}}
    start = time.process_time()
    for node in range(NODES):
        resolve(collector, Scope(f"n{node}", "production", {"zone": f"z{node}"}, classes))
    print(f"one collector resolved on {NODES:,} nodes: {time.process_time() - start:.2f} s of CPU")


def main() -> None:
    if sys.argv[1:]:
        measure([Path(argument) for argument in sys.argv[1:]])
        return
    with tempfile.TemporaryDirectory() as folder:
        planted = generate(Path(folder))
        manifests, seconds = measure([Path(folder)])
        measure_resolving(manifests)
    if (len(manifests.collectors), len(manifests.exports)) != (planted, planted):
        sys.exit(f"Expected {planted} collectors and as many exports.")
    if seconds >= CPU_LIMIT:
        sys.exit(f"Over the limit of {CPU_LIMIT} s.")


if __name__ == "__main__":
    main()
