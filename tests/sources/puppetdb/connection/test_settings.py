import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pdbaudit.common.errors import UsageError
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, load_settings

SHARED = "etc/puppetlabs/client-tools/puppetdb.conf"
OWN = "home/.puppetlabs/client-tools/puppetdb.conf"
INI = "[main]\nserver_urls = https://a.test:8081,https://b.test:8081\n"
SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "stray spaces": lambda text: "".join(
        f"{' ' * number}{line} \t\n" for number, line in enumerate(text.splitlines())
    ),
}
saved_as = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)


def load(**options):
    return load_settings(ConnectionOptions(**options))


def urls(settings):
    return [endpoint.url for endpoint in settings.endpoints]


def conf(**section):
    return json.dumps({"puppetdb": section}, indent=2, ensure_ascii=False) + "\n"


def agent(machine, ssldir, certname="puppet.test"):
    names = ("certs/ca.pem", f"certs/{certname}.pem", f"private_keys/{certname}.pem")
    return tuple(machine.write(f"{ssldir}/{name}") for name in names)


def test_defaults():
    settings = load()
    assert urls(settings) == ["http://127.0.0.1:8080"]
    assert (settings.cert, settings.token, settings.timeout) == (None, None, 600)
    assert settings.origin("urls") == "default"


def test_sources_merge_key_by_key(machine, monkeypatch):
    shared = machine.write(
        SHARED, conf(server_urls="https://s.test", cacert="s", cert="s", key="s")
    )
    own = machine.write(OWN, conf(server_urls=["https://o.test"], cert="o", key="~/o"))
    monkeypatch.setenv("PDBAUDIT_URLS", "https://e.test")
    monkeypatch.setenv("PDBAUDIT_CERT", "e")
    settings = load(urls="https://f.test")
    assert urls(settings) == ["https://f.test"]
    assert (settings.cert, settings.cacert) == (Path("e"), Path("s"))
    assert settings.key == machine.root / "home/o"
    assert settings.origins == {
        "urls": "--urls",
        "cert": "PDBAUDIT_CERT",
        "key": str(own),
        "cacert": str(shared),
    }


def test_config_replaces_the_users_file_but_not_the_shared_one(machine):
    machine.write(SHARED, conf(cacert="shared"))
    machine.write(OWN, conf(cert="own", key="own"))
    settings = load(config=machine.write("other.conf", conf(server_urls="https://c.test")))
    assert urls(settings) == ["https://c.test"]
    assert (settings.cacert, settings.cert) == (Path("shared"), None)


def test_switches_and_timeout_come_from_variables(monkeypatch):
    for name, value in {"DEBUG": "1", "LEGACY_CERTS": "True", "TIMEOUT": "2.5", "URLS": ""}.items():
        monkeypatch.setenv(f"PDBAUDIT_{name}", value)
    settings = load()
    assert (settings.debug, settings.legacy_certs, settings.timeout) == (True, True, 2.5)


@saved_as
def test_json_file_as_saved(machine, save):
    machine.write(OWN, save(conf(server_urls=[" https://a.test:8081/ "], cacert="/clés/ca.pem ")))
    assert (urls(load()), load().cacert) == (["https://a.test:8081"], Path("/clés/ca.pem"))


@saved_as
def test_ini_file_as_saved(machine, save):
    text = f"# géré par Puppet\n{INI}; note\nsubmit_only_server_urls = https://c.test:8081\n"
    machine.write("etc/puppet/puppetdb.conf", save(text))
    machine.write("etc/puppet/puppet.conf", save("[main]\nssldir = /é\ncertname = x.test\n"))
    assert urls(load()) == ["https://a.test:8081", "https://b.test:8081"]
    assert load().key == Path("/é/private_keys/x.test.pem")


@pytest.mark.parametrize(
    ("confdir", "ssldir"),
    [
        ("etc/puppetlabs/puppet", "etc/puppetlabs/puppet/ssl"),
        ("etc/puppet", "var/lib/puppet/ssl"),
        ("home/.puppetlabs/etc/puppet", "home/.puppetlabs/etc/puppet/ssl"),
        ("home/.puppet/etc", "home/.puppet/etc/ssl"),
    ],
)
def test_a_puppet_server_needs_no_setup(machine, confdir, ssldir):
    ini = machine.write(f"{confdir}/puppetdb.conf", INI)
    files = agent(machine, ssldir)
    settings = load()
    assert (settings.cacert, settings.cert, settings.key) == files
    assert settings.origin("urls") == str(ini)


def test_ini_values_may_be_quoted_and_commented(machine):
    machine.write("etc/puppet/puppetdb.conf", '[main]\nserver_urls = "https://a.test" # primary')
    agent(machine, "var/lib/puppet/ssl")
    assert urls(load()) == ["https://a.test"]


def test_puppet_conf_names_the_certificate(machine):
    machine.write("etc/puppet/puppetdb.conf", INI)
    machine.write(
        "etc/puppet/puppet.conf",
        "vardir = /v\n[main]\ncertname = main\nssldir = $vardir/ssl {owner = service}\n"
        '[agent]\ncertname = "agent"\n[user]\ncertname = user\n',
    )
    assert load().cert == Path("/v/ssl/certs/agent.pem")


def test_among_several_certificates_the_hosts_own_is_used(machine, monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda: "B.test")
    machine.write("etc/puppet/puppetdb.conf", INI)
    agent(machine, "var/lib/puppet/ssl", "a.test")
    _, cert, _ = agent(machine, "var/lib/puppet/ssl", "b.test")
    assert load().cert == cert


def test_json_urls_beat_the_ini_and_still_get_the_agents_certificate(machine):
    machine.write("etc/puppet/puppetdb.conf", INI)
    machine.write(OWN, conf(server_urls="https://json.test"))
    _, cert, _ = agent(machine, "var/lib/puppet/ssl")
    assert (urls(load()), load().cert) == (["https://json.test"], cert)


def test_the_default_token_stands_in_for_a_certificate(machine):
    token = machine.write("home/.puppetlabs/token", "t")
    cacert, _, _ = agent(machine, "etc/puppetlabs/puppet/ssl")
    settings = load(urls="https://a.test")
    assert (settings.token, settings.cacert, settings.cert) == (token, cacert, None)
    assert load(urls="https://a.test", cert="c", key="k").token is None


def test_a_configured_token_file_may_be_missing_if_it_is_not_needed(machine):
    machine.write(OWN, conf(server_urls="https://a.test", **{"token-file": "~/gone"}))
    assert load(cert="c", key="k").token is None
    with pytest.raises(UsageError, match="puppet access login"):
        load()


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("HTTPS://a.test:8081/", "https://a.test:8081"),
        ("http://a.test/pdb/query/v4", "http://a.test"),
        ("http://a.test/proxy/", "http://a.test/proxy"),
        ("http://[::1]:9, http://[::1]:9,", "http://[::1]:9"),
        ("https://me:hunter2@a.test", "https://a.test"),
    ],
)
def test_urls_are_tidied(given, url):
    settings = load(urls=given)
    assert urls(settings) == [url]
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"urls": url}, "URL given by --urls is not valid")
            for url in (
                ",",
                "a.test:8081",
                "ftp://me:hunter2@a.test",
                "http://a.test:port",
                "http://a..test",
                "http://a.test http://b.test",
                "http://me:1/hunter2@a.test",
            )
        ),
        ({"urls": " "}, "--urls is empty"),
        ({"urls": "https://a.test", "cert": "c"}, "no key. Add --key"),
        ({"token": "hunter2"}, "given by --token does not exist"),
        ({"key": "-----BEGIN PRIVATE KEY-----\nhunter2"}, "not its contents"),
        ({"config": "~/gone.conf"}, "gone.conf: No such file"),
        *(({"timeout": bad}, "--timeout must be") for bad in (0, -1, float("nan"), 1e99)),
    ],
)
def test_bad_options_are_named_but_not_echoed(options, message):
    with pytest.raises(UsageError, match=message) as raised:
        load(**options)
    assert "hunter2" not in str(raised.value)


BAD_FILES = [
    (OWN, "\n", "is empty"),
    (OWN, '{"puppetdb": {"cert": "a",}}', "not valid JSON.*line 1"),
    (OWN, "[" * 100_000, "not valid JSON"),
    (OWN, '{"server_urls": "https://a.test"}', "must hold an object"),
    (OWN, conf(server_url="https://a.test"), "Did you mean 'server_urls'"),
    (OWN, conf(cert=7), "'cert' must be text"),
    (OWN, INI, "INI puppetdb.conf"),
    (OWN, conf().encode("utf-16"), "Save it as UTF-8"),
    (OWN, " " * (2**20 + 1), "limit of 1 MiB"),
    ("etc/puppet/puppetdb.conf", "[main]\nnonsense\n", "line 2: expected"),
    ("etc/puppet/puppetdb.conf", "[main]\nserver = a.test\n", "retired"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=[b[2] for b in BAD_FILES])
def test_bad_files_are_named(machine, name, content, message):
    path = machine.write(name, content)
    with pytest.raises(UsageError, match=message) as raised:
        load()
    assert str(path) in str(raised.value)


def test_given_means_a_server_or_credentials():
    assert ConnectionOptions(config="c").given
    assert not ConnectionOptions(timeout=1, debug=True).given


def test_help_does_not_load_requests():
    code = "import sys, pdbaudit.cli.server; print('requests' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False" + os.linesep
