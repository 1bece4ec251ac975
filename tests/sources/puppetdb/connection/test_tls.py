import errno
import ssl
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.sources.puppetdb.connection.settings import (
    ConnectionOptions,
    load_settings,
    tls_context,
)
from tests.sources.puppetdb.connection.servers import answer, fetch, serving
from tests.sources.puppetdb.connection.test_settings import saved_as
from tests.sources.puppetdb.connection.test_wire import ENDLESS
from tests.support.machine import pdbaudit

CA, OTHER_CA = trustme.CA(), trustme.CA()
EXPIRED = {"not_after": datetime(2020, 1, 1, tzinfo=UTC)}


def tls_server(leaf=None, script=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (leaf or CA.issue_cert("127.0.0.1")).configure_cert(context)
    CA.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    return serving(script or answer([{}]), context)


def files(machine, leaf=None, save=str):
    leaf = leaf or CA.issue_cert("client")
    blobs = {"cacert": CA.cert_pem, "cert": leaf.cert_chain_pems[0], "key": leaf.private_key_pem}
    return {name: machine.write(name, save(blob.bytes().decode())) for name, blob in blobs.items()}


def test_mutual_tls_ignores_the_bundle_variable(machine, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(machine.write("b", OTHER_CA.cert_pem.bytes())))
    with tls_server() as server:
        assert fetch(server.url, **files(machine)) == [{}]


def test_mutual_tls_through_a_proxy(machine, monkeypatch):
    with tls_server(CA.issue_cert("puppetdb.test")) as server, serving(None) as proxy:
        proxy.behind = server
        monkeypatch.setenv("https_proxy", proxy.url)
        assert fetch("https://puppetdb.test:8081", **files(machine)) == [{}]


def test_certificates_saved_on_windows(machine):
    saved = files(machine, save=lambda text: "\ufeff" + text.replace("\n", "\r\n"))
    with tls_server() as server:
        assert fetch(server.url, **saved) == [{}]


@saved_as
def test_a_puppet_server_connects_unconfigured(machine, save):
    ssldir = "var/lib/puppet/ssl"
    names = ("certs/ca.pem", "certs/client.pem", "private_keys/client.pem")
    for name, path in zip(names, files(machine).values(), strict=True):
        machine.write(f"{ssldir}/{name}", path.read_bytes())
    with tls_server() as server:
        machine.write("etc/puppet/puppetdb.conf", save(f"[main]\nserver_urls = {server.url}\n"))
        # Checked first, so that a fault here cannot send the request to the default URL.
        assert load_settings(ConnectionOptions()).endpoints[0].url == server.url
        assert fetch(None) == [{}]


@pytest.mark.parametrize("legacy_certs", [False, True])
@pytest.mark.parametrize(
    ("leaf", "advice"),
    [
        (OTHER_CA.issue_cert("127.0.0.1"), "not signed by .*cacert. Point --cacert"),
        (CA.issue_cert("other.test"), "not for the name '127.0.0.1'"),
        (CA.issue_cert("127.0.0.1", **EXPIRED), "has expired.*renew it"),
    ],
)
def test_an_untrusted_server_is_sent_nothing(machine, leaf, advice, legacy_certs):
    with tls_server(leaf) as server, pytest.raises(CannotAuditError, match=advice):
        fetch(server.url, legacy_certs=legacy_certs, **files(machine))
    assert server.seen == []


def test_legacy_certs_accepts_a_name_in_the_subject_alone(machine):
    with tls_server(CA.issue_cert("a@b.test", common_name="localhost")) as server:
        url = server.url.replace("127.0.0.1", "localhost")
        with pytest.raises(CannotAuditError, match="--legacy-certs"):
            fetch(url, **files(machine))
        assert fetch(url, legacy_certs=True, **files(machine)) == [{}]


def test_legacy_certs_clears_the_strict_flag_and_still_verifies():
    context = tls_context(load_settings(ConnectionOptions("https://a.test", legacy_certs=True)))
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize("leaf", [OTHER_CA.issue_cert("client"), CA.issue_cert("c", **EXPIRED)])
def test_a_refused_client_certificate(machine, leaf):
    with tls_server() as server, pytest.raises(CannotAuditError, match="renew it or change --cert"):
        fetch(server.url, **files(machine, leaf))


def test_no_client_certificate(machine):
    with tls_server() as server, pytest.raises(CannotAuditError, match="give --cert and --key"):
        fetch(server.url, cacert=files(machine)["cacert"])


def test_the_timeout_ends_a_drip_over_tls(machine):
    with (
        tls_server(script=ENDLESS["dripped body"]) as server,
        pytest.raises(CannotAuditError, match="Raise --timeout"),
    ):
        fetch(server.url, timeout=0.3, **files(machine))


def with_passphrase():
    key = serialization.load_pem_private_key(CA.private_key_pem.bytes(), None)
    encryption = serialization.BestAvailableEncryption(b"secret")
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("cacert", None, r"CA certificate .* \(from --cacert\): No such file"),
        ("key", None, "Give the right file with --key"),
        ("cacert", "junk", "holds no PEM certificate"),
        ("cert", "junk", "Cannot use .* as a PEM certificate"),
        pytest.param("key", OTHER_CA.private_key_pem.bytes(), "does not belong", id="other key"),
        pytest.param("key", with_passphrase(), "needs a passphrase", id="passphrase"),
    ],
)
def test_an_unusable_file_is_named(machine, name, content, advice):
    given = files(machine)
    given[name].unlink()
    if content:
        machine.write(name, content)
    with tls_server() as server, pytest.raises(CannotAuditError, match=advice):
        fetch(server.url, **given)


def test_a_user_who_cannot_read_the_key_is_told_what_to_do(machine, monkeypatch):
    given, real_open = files(machine), Path.open

    # File modes would not stop root.
    def deny_the_key(path, *args, **kwargs):
        if path == given["key"]:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", deny_the_key)
    with tls_server() as server:
        result = pdbaudit("status", "-u", server.url, *(f"--{k}={v}" for k, v in given.items()))
    assert result.exit_code == 3
    assert "Permission denied. Run pdbaudit as a user who can read it" in result.stderr
    assert "puppetserver ca generate" in result.stderr


def test_a_server_with_an_expired_certificate_is_passed_over(machine):
    with tls_server(CA.issue_cert("127.0.0.1", **EXPIRED)) as first, tls_server() as second:
        assert fetch(f"{first.url},{second.url}", **files(machine)) == [{}]
    assert first.seen == []
