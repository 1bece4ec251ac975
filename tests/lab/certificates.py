"""The lab's certificate authority."""

from tests.lab.programs import run

NAMES = ("localhost", "client", "stranger")
NEW = ("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650")


def make_certificates(folder):
    """Write ca.pem, and NAME.pem with NAME.key for each name."""
    folder.mkdir()
    # Python 3.13 refuses an authority that does not state its key usage.
    usage = ("-addext", "keyUsage=critical,keyCertSign,cRLSign")
    run(*NEW, "-subj", "/CN=Lab CA", *usage, "-keyout", "ca.key", "-out", "ca.pem", cwd=folder)
    for name in NAMES:
        run(
            *NEW,
            *("-subj", f"/CN={name}", "-CA", "ca.pem", "-CAkey", "ca.key"),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=DNS:{name}"),
            *("-keyout", f"{name}.key", "-out", f"{name}.pem"),
            cwd=folder,
        )
