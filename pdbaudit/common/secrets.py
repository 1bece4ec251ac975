"""This module recognises passwords, keys and tokens by their shape, or by the name beside them."""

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
    is_certain: bool = True  # False: it may be a hash, a placeholder or an example in a comment


# These shapes need no name. In each, the last group that matched is the secret.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?s:(.*?))(?=-----END|\Z)"
    r"|AGE-SECRET-KEY-1(\w+)"
)
_KNOWN_TOKEN = re.compile(
    r"\b((?:gh[pousr]_\w{30}|glpat-[\w-]{20}|xox[abp]-[\w-]{20}|hvs\.[\w-]{24})[\w-]*)"
    r"|\b(?i:authorization)\W{1,8}(?:Basic|Bearer) ([\w+/=.~-]{8,})"
    r"|\bhttps?://(?=[A-Za-z]*\d)([A-Za-z0-9]{20,200})@"
)
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]{0,200}:([^\s/@]{1,200}(?:@[^\s/@,]{1,200}){0,5})@")
_PASSWORD_IN_COMMAND = re.compile(
    r"""(?: \bcurl\b [^|;&\n]{0,500}? \ (?:-u\ ?|--user[= ])
          | \bcheck_(?:http|curl)\b [^|;&\n]{0,500}? [ !](?:-a\ ?|--authorization[= ])
          | \bstats\ auth\ +
        ) ["']?[^\s:"']{1,200}:([^\s"']{1,500})
    | (?:\bmysql(?:dump|admin)?\ (?:[^|;&\n]{0,500}?\ )?-p | \bsshpass\ -p\ ?)
      ["']?([^\s"']{1,500})""",
    re.VERBOSE,
)
_PASSWORD_IN_PGPASS = re.compile(
    r"^[-+]?[\w.*-]+:(?:5\d{3}|6432|\*):[\w*-]+:[\w*-]+:([^\s:]+)$", re.MULTILINE
)
_SHAPES = (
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
_OTHER_SETTINGS = (
    # Messages speak of pdbaudit's own option, as in `--token FILE`.
    re.compile(
        r"""(?<!\S)--(?!token [A-Za-z]{1,9}[.,]?(?!\S))([a-z][\w-]{0,80})"""
        r"""[= ]["']?([^\s"'-][^\s"']{0,500})"""
    ),
    re.compile(r"""(?<![\w.-])([A-Za-z][\w.-]{0,80})=([^\s"'=>&,;][^\s"'&,;]{0,500})"""),
    re.compile(r"""["']--([a-z][\w-]{0,80})["'], ?["']([^"'-][^"']{0,500})"""),
    re.compile(r"<([\w.-]{1,80})>([^<>\s]{1,500})</"),
    re.compile(r"\blogin \S{1,200} (password) (\S{1,500})"),
)
# A line of a file, as in `requirepass x`. A diff or a comment may put a sign before it.
_DIRECTIVE = re.compile(r"""[-+#;\s]*([A-Za-z][\w.-]{0,80})[ \t]+["']?([^\s"'=;]{1,500})["']?;?""")
# What follows a value without a space may be more of it: a comma, or an escaped quote.
_REST_OF_VALUE = re.compile(r"""(?:(?<=\\)["'].{0,500}[^\s"',;]|[,;]\S{0,500}[^\s"',;])?""")

# Puppet quotes a value of the wrong type, and Ruby one that lacks a method.
_WRONG_TYPE = re.compile(
    r"(?:(?:parameter|key) ('.{0,300}?))?expects .{0,2000}?, got '((?s:.*?))'(?= \(| on node|\.?$)",
    re.MULTILINE,
)
_NO_SUCH_METHOD = re.compile(r"""undefined [\w ]*method \S+ for (["\[{].*["\]}](?=:[A-Z])|#<.*>)""")

_MAY_HOLD_A_SECRET = re.compile(
    r"pass|pw|secret|token|key|psk|auth|cred|login|curl|check_http|mysql|@|gh._|glpat|xox|hvs"
    r"|, got '|undefined |:[\d*]+:",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(
    r"(^|_)(?P<password>passwd|[a-z]*password|passphrase|pwd"
    r"|(?<!proxy_)(?<!cgi_)(?<!wsgi_)(?<!grpc_)pass|requirepass|masterauth|(root|bind)?pw)s?$"
    r"|(^|_)(?P<key>(private|preshared|secret|secret_access)_?key|psk)$"
    r"|(^|_)(?P<token>(?<!exposed_)secret|(?<!initial_)token|api_?key)$"
    r"|(^|_)(?P<login>auth_?pair|auth|authorization|credentials?|login|user_?(pass|pwd))$"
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
    r"[/$<@].*|!+\$.*|\{\w+\}.*|\*[0-9a-f]{40}|md5[0-9a-f]{32}|scram-sha-\d+\$.*|pbkdf2.*",
    re.IGNORECASE | re.DOTALL,
)
# In these languages a string has quotes, so a bare word names a constant or a variable.
_QUOTES_ITS_STRINGS = re.compile(
    r"""^[ \t]*+(?:(?:object|template|apply) [A-Z]\w++ "|vars\.\w|const \w++ =)""", re.MULTILINE
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*+(?:\.\w++)*+")
_REFERENCE = re.compile(r"(?:var|local|data|process\.env|os\.environ)(?:\.\w++)++")


def secrets_in(value: Any, name: str) -> Iterator[Secret]:
    """Yield the secrets in a parameter. A string in a hash goes by the key that it stands under."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from secrets_in(inner, str(key))
    elif isinstance(value, list):
        for before, inner in pairwise(["", *value]):
            # In the arguments of a command, an option names the value after it.
            if (
                isinstance(before, str)
                and before.startswith("--")
                and not str(inner).startswith("-")
            ):
                yield from secrets_in(inner, before.lstrip("-"))
            else:
                yield from secrets_in(inner, name)
    elif isinstance(value, str):
        yield from _secrets_in_string(name, value)


# The exports of one declaration have most values in common.
@lru_cache(1024)
def _secrets_in_string(name: str, text: str) -> tuple[Secret, ...]:
    # A Deferred's arguments say where the agent finds a secret, or hold a template for one.
    if text.startswith("Deferred("):
        return tuple(_secrets_by_shape(text))
    return (*_secret_of_setting(name, text.strip(), 0), *secrets_in_text(text + "\n"))


def secrets_in_text(text: str) -> Iterator[Secret]:
    """Yield the secrets in a title, a message, or the lines of a file."""
    if not _MAY_HOLD_A_SECRET.search(text):
        return
    yield from _secrets_by_shape(text)
    yield from _values_in_errors(text)
    has_constants = bool(_QUOTES_ITS_STRINGS.search(text))
    line_start = 0
    for line in text.splitlines(keepends=True):
        is_comment = line.lstrip().startswith(("#", ";", "//"))
        for name, start, end in _settings_in(line.rstrip(), "\n" in text, has_constants):
            for secret in _secret_of_setting(name, line[start:end], line_start + start):
                yield secret._replace(is_certain=False) if is_comment else secret
        line_start += len(line)


def _secrets_by_shape(text: str) -> Iterator[Secret]:
    for kind, shape in _SHAPES:
        for found in shape.finditer(text):
            value, start = found[found.lastindex or 0], found.start(found.lastindex or 0)
            if kind != PASSWORD:
                yield Secret(kind, value, start)
            elif not _NOT_A_SECRET.fullmatch(value):
                yield Secret(kind, value, start, not _HASH_OR_PLACEHOLDER.fullmatch(value))


def _values_in_errors(text: str) -> Iterator[Secret]:
    """Yield each value that a compile error quotes, unless its name shows it to be no secret."""
    for found in _WRONG_TYPE.finditer(text):
        names = re.findall(r"'([^']+)'", found[1] or "")
        if not names or any(map(_match_name, names)):
            yield Secret(PASSWORD, found[2], found.start(2), is_certain=False)
    for found in _NO_SUCH_METHOD.finditer(text):
        yield Secret(PASSWORD, found[1], found.start(1), is_certain=False)


def _settings_in(line: str, is_file: bool, has_constants: bool) -> Iterator[tuple[str, int, int]]:
    """Yield the name of each setting in a line, with the start and the end of its value."""
    settings = list(_ASSIGNMENT.finditer(line))
    for form in _OTHER_SETTINGS:
        settings += form.finditer(line)
    # Outside a file, two words are a title or prose. So are a capital and a plain word inside one.
    directive = _DIRECTIVE.fullmatch(line) if is_file else None
    if directive and (directive[1].islower() or not directive[2].isalpha()):
        settings.append(directive)

    names_a_variable = _IDENTIFIER if has_constants else _REFERENCE
    for found in settings:
        start, end = found.span(found.lastindex or 0)
        is_quoted = line[start - 1] in "\"'"
        if is_quoted or not names_a_variable.fullmatch(line, start, end):
            rest = _REST_OF_VALUE.match(line, end)
            yield found[1], start, rest.end() if rest else end


def _secret_of_setting(name: str, value: str, start: int) -> Iterator[Secret]:
    """Yield the value, or the password in a `user:password`, if the name calls it a secret."""
    found = _match_name(name)
    if not found:
        return
    if found["login"]:
        pair = _USER_AND_PASSWORD.fullmatch(value)
        if not pair:
            return
        value, start = pair[1], start + pair.start(1)
    # Corosync's token is a time, and a mount's pass is an order.
    elif value.isdigit() and "passw" not in found[0]:
        return
    if len(value) >= 3 and not _NOT_A_SECRET.fullmatch(value):
        kind = KEY if found["key"] else TOKEN if found["token"] else PASSWORD
        yield Secret(kind, value, start, not _HASH_OR_PLACEHOLDER.fullmatch(value))


def _match_name(name: str) -> re.Match[str] | None:
    if not _MAY_HOLD_A_SECRET.search(name):
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name.rpartition("::")[2]).lower()
    return None if _SWITCH_NAME.match(words) else _SECRET_NAME.search(words)
