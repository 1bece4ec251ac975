"""Recognising a secret in clear text. Nothing here returns the secret itself."""

import re
from collections.abc import Iterator
from typing import Any

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY( BLOCK)?-----|AGE-SECRET-KEY-1")
_KNOWN_TOKEN = re.compile(r"\b(gh[pousr]_\w{30}|glpat-[\w-]{20}|xox[abp]-[\w-]{20}|hvs\.[\w-]{24})")
_IN_URL = re.compile(r"://[^\s/:@]{0,200}:([^\s/@]{1,200})@")
_WORTH_READING = re.compile(r"pass|pw|secret|token|key|psk|auth", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.])-{0,2}["']?([A-Za-z][\w.-]{0,80})["']?[ \t]{0,40}(?:=>|=|:(?=[ "']))[ \t]{0,40}"""
    r"""(?:"([^"]{1,500})"|'([^']{1,500})'|([^\s,;"']{1,500})(?=[ \t]*(?:$|[,;#]|\S+=|--)))"""
)
_TWO_WORDS = re.compile(r"""([A-Za-z][\w.-]{0,80})[ \t]+["']?([^\s"'=;]{1,500})["']?;?""")
_OTHER_FORMS = (
    re.compile(r"""(?<!\S)--([a-z][\w-]{0,80})[= ]["']?([^\s"'-][^\s"']{0,500})"""),
    re.compile(r"<([\w.-]{1,80})>([^<>\s]{1,500})</"),
    re.compile(r"\blogin \S{1,200} (password) (\S{1,500})"),
)
_SECRET_NAME = re.compile(
    r"(^|_)(?P<password>passw(or)?d|passphrase|(?<!proxy_)(?<!cgi_)(?<!wsgi_)(?<!grpc_)pass|pwd"
    r"|requirepass|masterauth|(root|bind)_?pw)$"
    r"|(^|_)(?P<key>(private|preshared|secret|secret_access)_?key|psk)$"
    r"|(^|_)(?P<token>secret|(?<!initial_)token|api_?key)$"
)
_SWITCH_NAME = re.compile(r"(use|require|manage|enable|allow|ask|prompt|no|has|hashed)_")
_NOT_A_SECRET = re.compile(
    r"""(?ix)
      yes|no|true|false|on|off|none|null|nil|undef|absent|present|required|requisite|optional
    | sufficient|auto|always|never|prompt|(en|dis)abled?|md5|sha-?\d*|scram-sha-\d+|plain|[x*!]+
    | (/|\./|~/|[a-z]:[\\/]|[a-z]{2,10}:/).*                         # where the secret is kept
    | .*\.(pem|key|crt|txt|conf)
    | (\$[\w{(]|%[{(]|\{\{|<|@|ENC\[|\!vault|env:|vault:).*          # a placeholder or a hash
    | !*\$\d\w?\$.*|\{\w+\}.*|\*[0-9a-f]{40}|md5[0-9a-f]{32}|scram-sha-\d+\$.*|pbkdf2.*
    | .*(\[value\ redacted\]|Deferred\().*
    """,
    re.DOTALL,
)
# In these languages a string has quotes, so a bare word names a constant or a variable.
_QUOTES_ITS_STRINGS = re.compile(
    r"""^[ \t]*+(?:(?:object|template|apply) [A-Z]\w++ "|vars\.\w|const \w++ =)""", re.MULTILINE
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*+(?:\.\w++)*+")
_REFERENCE = re.compile(r"(?:var|local|data|process\.env|os\.environ)(?:\.\w++)++")
_KINDS = {"password": "a password", "key": "a private key", "token": "a token"}


def secrets_in(value: Any, name: str) -> Iterator[str]:
    """What kinds of secret the parameter `name` holds."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from secrets_in(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from secrets_in(inner, name)
    elif isinstance(value, str):
        yield from _named(name, value)
        yield from _in_text(value)


def _in_text(text: str) -> Iterator[str]:
    if _PRIVATE_KEY.search(text):
        yield _KINDS["key"]
    if _KNOWN_TOKEN.search(text):
        yield _KINDS["token"]
    if "@" in text and any(not _NOT_A_SECRET.fullmatch(each) for each in _IN_URL.findall(text)):
        yield _KINDS["password"]
    if not _WORTH_READING.search(text):
        return
    has_constants = bool(_QUOTES_ITS_STRINGS.search(text))
    for line in text.splitlines():
        line = line.strip()
        if line.startswith(("#", ";", "//")):
            continue
        for key, *quoted, bare in _ASSIGNMENT.findall(line):
            if not (_IDENTIFIER if has_constants else _REFERENCE).fullmatch(bare):
                yield from _named(key, "".join(quoted) + bare)
        for form in _OTHER_FORMS:
            for key, value in form.findall(line):
                yield from _named(key, value)
        # Prose has capitals, and a directive's value is seldom a plain word.
        if (pair := _TWO_WORDS.fullmatch(line)) and (pair[1].islower() or not pair[2].isalpha()):
            yield from _named(pair[1], pair[2])


def _named(name: str, value: str) -> Iterator[str]:
    if not _WORTH_READING.search(name):
        return
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower()
    found, value = _SECRET_NAME.search(words), value.strip()
    if not found or _SWITCH_NAME.match(words) or len(value) < 3 or _NOT_A_SECRET.fullmatch(value):
        return
    kind = next(kind for kind in _KINDS if found[kind])
    # Corosync's token is a time, and a mount's pass an order.
    if not value.isdigit() or found[kind].startswith("passw"):
        yield _KINDS[kind]
