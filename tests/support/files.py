"""Reading and writing the files that tests give to the product, and get from it."""

import csv
import io
import json
import tarfile


def add_member(tar, name, content):
    """Add bytes as they are, and anything else as JSON."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    info = tarfile.TarInfo(name)
    info.size = len(data)
    tar.addfile(info, io.BytesIO(data))


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            add_member(tar, name, content)
    return path


def read_tar(path):
    with tarfile.open(path) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))
