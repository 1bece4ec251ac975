"""Values that Puppet's core types accept and refuse. A live test holds them against Puppet."""

# Each entry is a type, a parameter, the values that it accepts, and those that it refuses.
_VALUES = [
    ("Sshkey", "type", ["rsa", "ed25519-sk", "ecdsa-sha2-nistp384"], ["ecdsa", "RSA", ""]),
    ("Sshkey", "title", ["[a]:22", "a@ssh-rsa", "a_rsa"], ["a rsa", "a,b", "a@ecdsa"]),
    ("Sshkey", "host_aliases", [["a", "b"], [], [""]], ["a,b", ["a", "b c"]]),
    ("Sshkey", "ensure", ["absent"], ["installed", True]),
    ("Ssh_authorized_key", "type", ["dsa", "ssh-rsa-cert-v01@openssh.com"], ["ssh-ecdsa"]),
    ("Ssh_authorized_key", "key", ["AAAA=="], ["ssh-rsa AAAA", "AAAA\n"]),
    ("Ssh_authorized_key", "options", [["no-pty", 'from="a,b"'], "absent"], ["no-pty,pty", "a=b"]),
    ("Host", "ip", ["192.0.2.1", "010.0.0.1", "::1", "fe80::1%eth0", "::ffff:192.0.2.1"], []),
    ("Host", "ip", [], ["", "a.example.com", "192.0.2.1/24", "192.0.2.256", "2001:db8::1/64"]),
    ("Host", "title", ["a", "a-b.c_d.", "1.example"], ["a b", "a-", "a..b", "*.a", "a:b"]),
    ("Host", "host_aliases", [["a", "b"], []], ["a b", [""]]),
    ("Host", "comment", ["a b", ""], ["a\nb"]),
    ("File", "mode", ["644", "02755", "u=rw,go=r", "a+X"], [420, "0888", "rw-r--r--", ""]),
    ("File", "source", ["/a", ["puppet:///modules/a/b"], "https://a/b"], ["a/b", "ftp://a/b"]),
    ("File", "recurse", [True, "false"], ["inf"]),
    ("File", "group", ["a", 0], [""]),
    ("File", "ensure", ["/a/link/target"], []),
    ("Cron", "minute", [0, "05", "*/5", "0-30/2", [1, 59], "*"], [60, "0,30", -1, ""]),
    ("Cron", "hour", [23, "1-5"], [24]),
    ("Cron", "monthday", [31], [0, 32]),
    ("Cron", "month", [12, "Sep", "march"], [0, "sept"]),
    ("Cron", "weekday", [7, "Tue", "SATURDAY", "1-5"], [8, "Mon-Fri"]),
    ("Cron", "special", ["reboot"], ["@reboot"]),
    ("Cron", "environment", [["A=b", "MAILTO = "]], ["export A=b"]),
    ("Mount", "ensure", ["present", "mounted"], ["running"]),
    ("Mount", "options", ["ro,soft"], ["ro, soft", ""]),
    ("Mount", "fstype", ["nfs4"], [""]),
    ("User", "groups", [["a", "b2"], []], ["a,b", ["100"], ""]),
    ("User", "expiry", ["2030-01-31", "absent"], ["31.1.2030"]),
    ("User", "ensure", ["absent"], ["locked"]),
    ("Group", "ensure", ["present"], ["yes"]),
    ("Service", "ensure", [True, "stopped"], ["present"]),
    ("Exec", "logoutput", ["on_failure", False], ["always"]),
]
_REQUIRED = {"Ssh_authorized_key": {"user": "root"}}


def core_resources():
    """Yield the type, title and parameters of each example, and whether Puppet refuses it."""
    for type_, parameter, accepted, refused in _VALUES:
        for values, is_refused in ((accepted, False), (refused, True)):
            for value in values:
                parameters = _REQUIRED.get(type_, {}) | {parameter: value}
                usual_title = "/a" if type_ in ("File", "Mount", "Exec") else "a"
                yield type_, parameters.pop("title", usual_title), parameters, is_refused
