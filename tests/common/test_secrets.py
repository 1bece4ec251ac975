import pytest

from pdbaudit.common.secrets import secrets_in


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("password", "hunter2"),
        ("db_pass", "hunter2"),
        ("apiKey", "abc123def"),
        ("settings", {"auth": {"token": "abc123def"}}),
        ("content", "user = a\r\npassword = hunter2\r\n"),
        ("content", 'Client {\n  Password = "two words"\n}'),
        ("content", '{"client_secret": "abc123def"}'),
        ("content", "requirepass hunter2\n"),
        ("content", "[Peer]\nPresharedKey = bm90IHJlYWw=\n"),
        ("content", "-----BEGIN RSA PRIVATE KEY-----\nbm90IHJlYWw=\n"),
        ("command", "check_db --password=hunter2 --host=a"),
        ("command", "mysql --password=hunter2 -e 1"),
        ("content", "<db><password>hunter2</password></db>"),
        ("content", "machine db login app password hunter2\n"),
        ("content", 'object Host "a" {\n  vars.db_password = "DbPassword"\n}\n'),
        ("content", "[client]\npassword = MonitorPassword\n"),
        ("url", "postgres://app:hunter2@db/app"),
        ("url", "https://example.com/hook?token=hunter2&room=1"),
        ("vars", {"http_auth_pair": "watcher:hunter2"}),
        ("content", '  vars.http_auth_pair = "watcher:hunter2"\n'),
        ("credentials", "watcher:hunter2"),
        ("pin_password", 90817263),
        ("content", "password = correct horse\n"),
        ("content", "define('DB_PASSWORD', 'hunter2');\n"),
        ("content", "  user admin insecure-password hunter2\n"),
        ("content", "db:\n  password: |\n    hunter2\n"),
        ("command", "redis-cli -h db -a hunter2 ping"),
        ("command", "mysql -e \"CREATE USER a IDENTIFIED BY 'hunter2'\""),
        ("url", "amqp://app:hun/ter2@mq/app"),
        ("content", "db.example.com:5432:app:watcher:hunter2\n"),
        ("dsn", "https://0123456789abcdef0123456789abcdef@errors.example.com/1"),
        ("command", ["check_db", "--password", "hunter2"]),
        ("content", 'command = [ "check_db", "--password", "hunter2" ]\n'),
        ("command", "curl -fs -u watcher:hunter2 https://example.com"),
        ("check_command", "check_http!-H web -a watcher:hunter2"),
        ("command", "mysql -u root -phunter2 app"),
        ("command", "PGPASSWORD=hunter2 psql -h db"),
        ("content", "  stats auth admin:hunter2\n"),
        ("headers", ["Authorization: Bearer abc123def456"]),
        ("content", 'key "rndc" {\n  secret "bm90IHJlYWw=";\n};\n'),
        ("content", "requirepass hunter2 # since May\n"),
        ("content", "sentinel auth-pass main hunter2\n"),
        ("content", "$cfg['db']['password'] = 'hunter2';\n"),
        ("content", "$conf->{password} = 'hunter2';\n"),
        ("command", "check_mysql -H db -u watcher -p hunter2"),
    ],
)
def test_a_secret_is_recognised(name, value):
    assert any(secret.is_certain for secret in secrets_in(value, name))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("key", "AAAAC3NzaC1lZDI1NTE5"),
        ("password", "$6$salt$hashhashhash"),
        ("password", "*" + "AB12" * 10),
        ("password", "!!"),
        ("password", ""),
        ("password_hash", "abc123def"),
        ("pass", "2"),
        ("private_key", "/etc/ssl/private/a.key"),
        ("content", "PasswordAuthentication no\nPermitEmptyPasswords no\n"),
        ("content", "proxy_pass http://backend;\nfastcgi_pass app:9000;\n"),
        ("content", "token: 3000\n"),
        ("content", "password = ${DB_PASSWORD}\n"),
        ("content", "password = $USER3$\n"),
        ("content", "password requisite pam_deny.so\n"),
        ("content", "Forgot your password: ask the help desk\n"),
        ("content", "[Peer]\nPublicKey = cHVibGlj\n"),
        ("command", "mysql --password-file=/etc/pw --password -e 1"),
        ("content", 'object Host "a" {\n  vars.db_password = DbPassword\n}\n'),
        ("content", 'object ApiUser "a" {\n  password = ApiSecret\n}\n'),
        ("content", "password = var.db_password\n"),
        ("url", "https://example.com:8443/a@b"),
        ("content", "# password = example\n"),
        ("auth", "ldap.example.com:636"),
        ("auth", "https://sso.example.com"),
        ("auth", "Auth::Basic"),
        ("login", "watcher"),
        ("address", "2001:5432:ab:cd:ef:0:0:1"),
        ("address", "2001:5432:ab:cd::1"),
        ("source", "https://deployment@git.example.com/app"),
        ("command", ["mysql", "--password", "--batch"]),
        ("command", "docker run -u app:staff web"),
        ("command", "curl -u watcher:$PASSWORD https://example.com"),
        ("command", "mysql -u root -p app"),
        ("command", "mysql --port=3306 --protocol=tcp"),
        ("command", "check_mysql -H db -P 3306 -p $ARG1$"),
        ("command", "check_mysql -H db -p 3306"),
        ("content", "settings['password'] = given\n"),
        ("content", "$cfg['password'] = '';\n"),
    ],
)
def test_a_look_alike_is_not(name, value):
    assert not any(secret.is_certain for secret in secrets_in(value, name))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("passwords", {"alice": "hunter2"}),
        ("secrets", {"grafana": {"admin": "hunter2"}}),
        ("api_tokens", ["hunter2"]),
        ("dbpass", "hunter2"),
        ("password_prod", "hunter2"),
        ("secret_key_base", "hunter2"),
        ("encryption_key", "hunter2"),
        ("snmp_community", "hunter2"),
        ("root_password", "$hunter2"),
        ("erlang_cookie", "hunter2"),
        ("content", "rocommunity hunter2 10.0.0.0/8\n"),
    ],
)
def test_what_may_be_a_secret_is_found_for_masking(name, value):
    assert any("hunter2" in secret.value for secret in secrets_in(value, name))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("credentials", {"username": "alice", "host": "db.example.com"}),
        ("password_file", "passwords.db"),
        ("password_encryption", "blowfish"),
        ("server_tokens", "Prod"),
        ("cache_bypass", "cookie"),
        ("public_key", "AAAAC3NzaC1lZDI1NTE5"),
        ("token_timeout", 3000),
    ],
)
def test_what_only_tells_of_a_secret_is_not_masked(name, value):
    assert not list(secrets_in(value, name))
