from pdbaudit.manifests import read_manifests


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def read(root, source, others=None):
    """A control repository whose site.pp is `source`."""
    files = {"environment.conf": "", "manifests/site.pp": source, **(others or {})}
    return read_manifests([write(root, files)])


def places(items):
    return [item.at for item in items]
