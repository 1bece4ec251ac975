"""Writes Puppet code into a temporary folder, and reads it with the manifest reader."""

from pdbaudit.manifests import read_manifests


def write_files(root, files):
    """Write each text or bytes at its path below `root`, and return `root`."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def read_site(root, source, other_files=None):
    """Return the Manifests of a control repository whose site.pp is `source`."""
    files = {"environment.conf": "", "manifests/site.pp": source, **(other_files or {})}
    return read_manifests([write_files(root, files)])


def locations(collectors):
    return [collector.at for collector in collectors]
