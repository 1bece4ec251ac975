"""Whether a define allows for undef inside an array.

The parser keeps no call that has a lambda, and reads no template, so this goes by the text.
"""

import re
from contextlib import suppress

from pdbaudit.manifests.defines import Define
from pdbaudit.manifests.layout import read_text
from pdbaudit.manifests.syntax import Span

_DROPPING = r"(?:filter|delete_undef_values|delete|compact|grep|reduce|reject|select)\b"
_TEMPLATE = re.compile(r"""\b(?:template|epp)\s*\(\s*['"]([\w${}]+)/((?:[\w-]+/)*[\w.-]+)['"]""")


def type_allows_undef(define: Define, name: str) -> bool:
    """Return whether the parameter's data type admits undef inside an array."""
    parameter = define.body.parameters.get(name)
    pattern = r"(Array|Tuple)\s*\[.*\b(Optional|Undef)\b"
    return bool(parameter and re.search(pattern, str(parameter.type)))


def seems_to_drop_undef(define: Define, name: str) -> bool:
    """Return whether the define, or a template of it, seems to filter the parameter: a guess."""
    parameter = define.body.parameters.get(name)
    if parameter is None:
        return False
    variable = rf"[$@]\{{?{re.escape(name)}\b"
    ways = (
        rf"{variable}[^\n]*?\s*\.\s*{_DROPPING}",
        rf"\b{_DROPPING}\s*\([^\n]*{variable}",
        rf"{variable}\s*-\s*\[?\s*undef",
        rf"{variable}[^\n]*\|[^|\n]*?(\$?\w+)\s*\|[\s{{<%>-]*(?:next\s+)?(?:if|unless)\b[^{{\n]*\1",
    )
    code = _rest_of_define(parameter.type)
    text = "\n".join([code, *_templates(define, code)])
    return any(re.search(way, text) for way in ways)


def _rest_of_define(parameter: Span) -> str:
    """From one of its parameters to its closing brace."""
    tokens, depth = parameter.tokens, 1
    start = tokens.starts[parameter.first]
    for index in range(parameter.first, len(tokens.kinds)):
        kind = tokens.kinds[index]
        depth += (kind in ("(", "{")) - (kind in (")", "}"))
        if kind == "}" and not depth:
            return tokens.source[start : tokens.ends[index]]
    return tokens.source[start:]


def _templates(define: Define, code: str) -> list[str]:
    own_module = define.body.container.name.partition("::")[0]
    texts = []
    for module_name, path in _TEMPLATE.findall(code):
        module = define.autoloader.modules.get(own_module if "$" in module_name else module_name)
        if module:
            with suppress(OSError):
                texts.append(read_text(module.home / "templates" / path))
    return texts
