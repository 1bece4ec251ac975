"""This module recognises passwords, keys and tokens by their shape, or by the name beside them.

It serves two ends. Output masks all that may be a secret, since masking too much does little
harm. The check `exposed-secret` reports only what `is_certain`, since a false alarm does.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

MASK = "********"
PASSWORD, KEY, TOKEN = "a password", "a private key", "a token"


class Secret(NamedTuple):
    kind: str
    value: str
    start: int  # its place in the text
    is_certain: bool = True  # False: it may be a hash or a placeholder, or its name is unclear
    in_comment: bool = False


# These shapes need no name. In each, the last group that matched is the secret.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?s:(.*?))(?=-----END|\Z)"
    r"|AGE-SECRET-KEY-1(\w+)"
)
_KNOWN_TOKEN = re.compile(
    r"\b((?:gh[pousr]_\w{30}|glpat-[\w-]{20}|xox[abp]-[\w-]{20}|hvs\.[\w-]{24})[\w-]*)"
    r"|\b(?i:authorization)\W{1,8}(?:Basic|Bearer) ([\w+/=.~-]{8,})"
    r"|\bhooks\.slack\.com/services/\w+/\w+/(\w{20,60})"
    r"|\bhttps?://(?=[A-Za-z]*\d)([A-Za-z0-9]{20,200})@"
)
_PASSWORD_IN_URL = re.compile(
    r"://[^\s/:@\[]{0,200}:(?!\d+[/,])([^\s@]{1,200}(?:@[^\s/@,]{1,200}){0,5})@"
)
_PASSWORD_IN_COMMAND = re.compile(
    r"""(?: \bcurl\b [^|;&\n]{0,500}? \ (?:-u\ ?|--user[= ])
          | \bcheck_(?:http|curl)\b [^|;&\n]{0,500}? [ !](?:-a\ ?|--authorization[= ])
          | \bstats\ auth\ +
        ) ["']?[^\s:"']{1,200}:([^\s"']{1,500})
    | (?: \bmysql(?:dump|admin)?\ (?:[^|;&\n]{0,500}?\ )?-p
        | \bredis-cli\ (?:[^|;&\n]{0,500}?\ )?-a\ +
        | \bsshpass\ -p\ ?
        | \bcheck_(?:mysql|mysql_query|pgsql)\b [^|;&\n]{0,500}? [ !]-p\ ?(?!\d+\b)
        | \bsentinel\ auth-pass\ \S{1,200}\ +
      ) ["']?([^\s"']{1,500})
    | \b(?i:identified\ by|with\ (?:\w+\ ){0,3}password)\ \\?'([^'\\]{1,500})""",
    re.VERBOSE,
)
_PASSWORD_IN_PGPASS = re.compile(
    r"^[-+]?[\w.*-]+:(?:5\d{3}|6432|\*):[\w*-]+:[\w*-]+:([^\s:]+)$", re.MULTILINE
)
# A masked snapshot keeps the kind of a secret that had a shape. See `stand_in_prefix`.
_STAND_INS = {KEY: "maskedkey", TOKEN: "maskedtoken", PASSWORD: "maskedpassword"}
_SHAPES = (
    *((kind, re.compile(f"{prefix}[0-9a-f]{{20}}")) for kind, prefix in _STAND_INS.items()),
    (KEY, _PRIVATE_KEY),
    (TOKEN, _KNOWN_TOKEN),
    (PASSWORD, _PASSWORD_IN_URL),
    (PASSWORD, _PASSWORD_IN_COMMAND),
    (PASSWORD, _PASSWORD_IN_PGPASS),
)

# These are the ways to write a setting. The first group is its name, and the last its value.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.])-{0,2}["']?([A-Za-z][\w.-]{0,80})["']?"""
    r"""[ \t]{0,40}(?:=>|==?|:(?=[ "']))[ \t]{0,40}"""
    r"""(?:"([^"]{1,500})"|'([^']{1,500})'|([^\s,;"']{1,500})(?=[ \t]*(?:$|[,;#]|\S+=|--)))"""
)
# In order: `--password x`, `?password=x&`, `define('PASSWORD', 'x')`, `$db['password'] = 'x'`,
# `<password>x</password>`, `rocommunity x 10.0.0.0/8`, and `login me password x`.
_OTHER_SETTINGS = (
    # `--token FILE` is passed over, since that is how pdbaudit's messages name its own option.
    re.compile(
        r"""(?<!\S)--(?!token [A-Za-z]{1,9}[.,]?(?!\S))([a-z][\w-]{0,80})"""
        r"""[= ]["']?([^\s"'-][^\s"']{0,500})"""
    ),
    re.compile(r"""(?<![\w.-])([A-Za-z][\w.-]{0,80})=([^\s"'=>&,;][^\s"'&,;]{0,500})"""),
    re.compile(r"""(?:["']--|define\( ?["'])([\w-]{1,80})["'], ?["']([^"'-][^"']{0,500})"""),
    re.compile(r"""[\[{]["']?(\w{1,80})["']?[\]}] {0,40}= {0,40}["']([^"']{1,500})"""),
    re.compile(r"<([\w.-]{1,80})>([^<>\s]{1,500})</"),
    re.compile(r"^[-+#\s]*(r[ow]community6?)[ \t]+(\S{1,500})"),
    re.compile(r"\b(?:login|user) \S{1,200} (?:insecure-)?(password) (\S{1,500})"),
)
# These are whole lines of a file, as in `requirepass x`, before which a diff may put a sign.
_SEVERAL_WORDS = re.compile(r"[-+\s]*([A-Za-z][\w.-]{0,80}) ?= ?([\w!-]+(?: [\w!-]+){1,20})")
_YAML_BLOCK = re.compile(r"([A-Za-z][\w.-]{0,80}): [|>][-+]?\r?\n[-+]? +(\S[^\r\n]*)")
_DIRECTIVE = re.compile(
    r"""[-+#;\s]*([A-Za-z][\w.-]{0,80})[ \t]+["']?([^\s"'=;]{1,500}={0,2})["']?;?(?:[ \t]+#.*)?"""
)
# What follows a value without a space may be more of it: a comma, or an escaped quote.
_REST_OF_VALUE = re.compile(r"""(?:(?<=\\)["'].{0,500}[^\s"',;]|[,;]\S{0,500}[^\s"',;])?""")

_MAY_HOLD_A_SECRET = re.compile(
    r"pass|pw|secret|token|key|psk|auth|cred|login|salt|community|cookie|@|gh._|glpat|xox|hvs"
    r"|hooks|curl|check_http|mysql|pgsql|redis-cli|identified|:[\d*]+:",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(
    r"(^|_)(?P<password>passwd|[a-z]*password|passphrase|pwd"
    r"|(?<!proxy_)(?<!cgi_)(?<!wsgi_)(?<!grpc_)pass|requirepass|masterauth|(root|bind)?pw)s?$"
    r"|(^|_)(?P<key>(private|preshared|secret|secret_access)_?key|psk)$"
    r"|(^|_)(?P<token>(?<!exposed_)secret|(?<!initial_)token|api_?key)$"
    r"|(^|_)(?P<login>auth_?pair|auth|authorization|credentials?|login|user_?(pass|pwd))$"
)
# These names may hold a secret, unless they end as in `password_file` or `token_ttl`.
_UNCLEAR_NAME = re.compile(
    r"passw|passphrase|(?<!proxy_)(?<!cgi_)(?<!wsgi_)(?<!grpc_)(?<!by)(?<!com)pass$"
    r"|(^|_)((?<!exposed_)secrets?|(?<!initial_)(?<!server_)tokens?|credentials?|salt)($|_|\d)"
    r"|snmp\w*community|(^|_)r[ow]_?community|erlang_cookie$"
    r"|(api|private|encryption|shared|licen[cs]e|signing|session|master|access|auth|hmac)_?keys?$"
)
_ABOUT_A_SECRET = re.compile(
    r"(file|path|dir|directory|source|url|uri|endpoint|user|name|owner|group|host|server|port|mode"
    r"|type|method|format|policy|length|age|days|ttl|timeout|expiry|ensure|backend|provider|auth"
    r"|authentication|encryption|algorithm|command|program|header|prompt|(^|_)id)s?$"
)
_SWITCH_NAME = re.compile(r"(use|require|manage|enable|allow|ask|prompt|no|has|hashed)(_|password)")
_USER_AND_PASSWORD = re.compile(r"[\w.@\\-]+:(?![:/]|\d{1,5}$)(\S+)")

# These values are a switch, a file, a variable, something encrypted, or already masked.
_NOT_A_SECRET = re.compile(
    r"""yes|no|true|false|on|off|none|null|nil|undef|absent|present|required|requisite|optional
    | sufficient|auto|always|never|prompt|(en|dis)abled?|md5|sha-?\d*|scram-sha-\d+|plain|[x*!]+
    | /[\w.@-]+/[^+=]* | (\.{1,2}/|~/|[a-z]:[\\/]|[a-z]{2,10}:/).* | .*\.(pem|key|crt|txt|conf)
    | \$(::)?[a-z_][\w:]*([$\[(.].*)? | (\$[{(]|%[{(]|\{\{|<%).* | <[\w -]+> | @\w+@
    | (ENC\[|!vault|env:|vault:).* | .*(\[value\ redacted\]|Deferred\().*
    | \*{8}\W*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_HASH_OR_PLACEHOLDER = re.compile(
    r"[/$<@].*|!+\$.*|\{\w+\}.*|\*[0-9a-f]{40}|md5[0-9a-f]{32}|scram-sha-\d+\$.*|pbkdf2.*"
    r"|maskedhash.*",
    re.IGNORECASE | re.DOTALL,
)
# These lines mark Icinga 2's language. Its strings have quotes, so a bare word names a constant.
_QUOTES_ITS_STRINGS = re.compile(
    r"""^[ \t]*+(?:(?:object|template|apply) [A-Z]\w++ "|vars\.\w|const \w++ =)""", re.MULTILINE
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*+(?:\.\w++)*+")
_REFERENCE = re.compile(r"(?:var|local|data|process\.env|os\.environ)(?:\.\w++)++")


def secrets_in(value: Any, name: str, outer_name: str = "") -> Iterator[Secret]:
    """Yield the secrets in a parameter."""
    if isinstance(value, dict | list):
        for item in named_items(value, name, outer_name):
            yield from secrets_in(*item)
    elif type(value) in (str, int):
        yield from _secrets_in_string(str(value), name, outer_name)


def named_items(value: Any, name: str, outer_name: str) -> Iterator[tuple[Any, str, str]]:
    """Yield each value in a hash or an array, with the two names that it goes by.

    Those are the key that it stands under, and the `outer_name` of a hash around it, such as
    `passwords`.
    """
    if isinstance(value, dict):
        if _may_name_a_secret(name):
            outer_name = name
        for key, inner in value.items():
            yield inner, str(key), outer_name
        return
    for before, item in pairwise(["", *value]):
        # In the arguments of a command, an option names the value after it.
        follows_option = isinstance(before, str) and before.startswith("--")
        if follows_option and not str(item).startswith("-"):
            yield item, before.lstrip("-"), outer_name
        else:
            yield item, name, outer_name


def stand_in_prefix(secret: str) -> str:
    """Return how a secret's stand-in must begin, to be judged by its shape as the secret is."""
    for inner in secrets_in_text(secret):
        if inner.is_certain:
            return _STAND_INS[inner.kind]
    return "maskedhash" if _HASH_OR_PLACEHOLDER.fullmatch(secret) else "masked"


# The exports of one declaration have most values in common.
@lru_cache(1024)
def _secrets_in_string(text: str, name: str, outer_name: str) -> tuple[Secret, ...]:
    # A Deferred's arguments say where the agent finds a secret, or hold a template for one.
    if text.startswith("Deferred("):
        return tuple(_secrets_by_shape(text))
    value = text.strip()
    start = text.index(value)
    secrets = [*_secret_of_setting(name, value, start), *secrets_in_text(text + "\n")]
    if outer_name and not _ABOUT_A_SECRET.search(_words(name)):
        for secret in _secret_of_setting(outer_name, value, start):
            secrets.append(secret._replace(is_certain=False))
    # In a file, `$abc` would be a variable. In a catalog's parameter it is the password itself.
    if value.startswith("$") and _may_name_a_secret(name):
        secrets.append(Secret(PASSWORD, value, start, is_certain=False))
    return tuple(secrets)


def secrets_in_text(text: str) -> Iterator[Secret]:
    """Yield the secrets in a title, a message, or the lines of a file."""
    if not _MAY_HOLD_A_SECRET.search(text):
        return
    yield from _secrets_by_shape(text)
    for block in _YAML_BLOCK.finditer(text):
        yield from _secret_of_setting(block[1], block[2], block.start(2))
    has_constants = bool(_QUOTES_ITS_STRINGS.search(text))
    line_start = 0
    for line in text.splitlines(keepends=True):
        is_comment = line.lstrip().startswith(("#", ";", "//"))
        for name, start, end in _settings_in(line.rstrip(), "\n" in text, has_constants):
            for secret in _secret_of_setting(name, line[start:end], line_start + start):
                yield secret._replace(is_certain=False, in_comment=True) if is_comment else secret
        line_start += len(line)


def _secrets_by_shape(text: str) -> Iterator[Secret]:
    """Yield the secrets that need no name to be recognised, such as the password in a URL."""
    for kind, shape in _SHAPES:
        for match in shape.finditer(text):
            group = match.lastindex or 0
            value, start = match[group], match.start(group)
            if kind != PASSWORD:
                yield Secret(kind, value, start)
            elif not _NOT_A_SECRET.fullmatch(value):
                yield Secret(kind, value, start, not _HASH_OR_PLACEHOLDER.fullmatch(value))


def _settings_in(line: str, is_file: bool, has_constants: bool) -> Iterator[tuple[str, int, int]]:
    """Yield the name of each setting in a line, with the start and the end of its value."""
    settings = list(_ASSIGNMENT.finditer(line))
    for form in _OTHER_SETTINGS:
        settings += form.finditer(line)
    # `requirepass x` is a setting only in a file: `password reset` may be a title. Even in a file,
    # `Password reset`, with a capital and a plain word, is taken for prose.
    directive = _DIRECTIVE.fullmatch(line) if is_file else None
    if directive and (directive[1].islower() or not directive[2].isalpha()):
        settings.append(directive)
    if is_file and (passphrase := _SEVERAL_WORDS.fullmatch(line)):
        settings.append(passphrase)

    names_a_variable = _IDENTIFIER if has_constants else _REFERENCE
    for match in settings:
        start, end = match.span(match.lastindex or 0)
        is_quoted = line[start - 1] in "\"'"
        if is_quoted or not names_a_variable.fullmatch(line, start, end):
            rest = _REST_OF_VALUE.match(line, end)
            yield match[1], start, rest.end() if rest else end


def _secret_of_setting(name: str, value: str, start: int) -> Iterator[Secret]:
    """Yield the value, or the password in a `user:password`, if the name calls it a secret."""
    if not _MAY_HOLD_A_SECRET.search(name):
        return
    words = _words(name)
    if _SWITCH_NAME.match(words):
        return
    clear_name = _SECRET_NAME.search(words)
    login = _USER_AND_PASSWORD.fullmatch(value) if clear_name and clear_name["login"] else None
    if login:
        value, start = login[1], start + login.start(1)
    elif not _may_name_a_secret(name) or (value.isdigit() and "passw" not in words):
        return
    if len(value) < 3 or _NOT_A_SECRET.fullmatch(value):
        return

    if not clear_name or (clear_name["login"] and not login):
        yield Secret(PASSWORD, value, start, is_certain=False)
        return
    kind = {"key": KEY, "token": TOKEN}.get(clear_name.lastgroup or "", PASSWORD)
    yield Secret(kind, value, start, not _HASH_OR_PLACEHOLDER.fullmatch(value))


def holds_a_name(parameter: str) -> bool:
    """Tell whether a parameter is named like those that hold a user, a host, a path and so on."""
    return bool(_ABOUT_A_SECRET.search(_words(parameter))) and not _may_name_a_secret(parameter)


def _may_name_a_secret(name: str) -> bool:
    """Tell whether whatever a parameter, a setting or a key of this name holds may be a secret."""
    if not _MAY_HOLD_A_SECRET.search(name):
        return False
    words = _words(name)
    if _SWITCH_NAME.match(words):
        return False
    clear_name = _SECRET_NAME.search(words)
    if clear_name and not clear_name["login"]:
        return True
    return bool(_UNCLEAR_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)


def _words(name: str) -> str:
    """Return a name in one spelling: `db_password` for `app::dbPassword` and `DB-Password`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name.rpartition("::")[2]).lower()
