"""Finds the PuppetDB queries that the manifest reader cannot follow, by searching the text.

These are sent from functions, templates and `lib/`, or through the puppetdbquery module. Nothing is
parsed or run. The search also follows the names of functions and templates back to the manifests
that use them, and notes the resource types that the query's text names. Where the text does not
tell, it answers "any node" and "any type".
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from pdbaudit.manifests.collectors import Collector
from pdbaudit.manifests.hiera import files_below
from pdbaudit.manifests.layout import Module, read_text_or_empty

_CODE_FOLDERS = ("functions", "templates", "lib")
_DATA_FOLDERS = ("data", "hieradata", "hiera")
_DATA_SUFFIXES = (".yaml", ".yml", ".eyaml", ".json")
# A module with one of these files is puppetdbquery or the terminus, which only passes calls on.
_LIBRARY_FILES = ("lib/puppetdb/connection.rb", "lib/puppet/util/puppetdb.rb")

_NODE_FUNCTIONS = "(?:puppetdbquery::)?query_(?:nodes|facts)|pdb(?:node|fact|status)query"
_QUERY_FUNCTIONS = (
    f"puppetdb_query|{_NODE_FUNCTIONS}|(?:puppetdbquery::)?query_resources|pdb(?:resource)?query"
)
_LIBRARY_CALL = r"\.query_puppetdb\b|Puppetdb::Http\.action|PuppetDB::(?:Connection|Client)\.new"
_QUERY_URL = r"/pdb/query\b"
_NODE_QUERY_KEY = "::_nodequery"  # puppetdbquery's Hiera backend answers the key before it

_STRING_OR_COMMENT = re.compile(
    r"""(?P<string>'[^'\n]*'|"[^"\n]*")|\#(?!\{).*|(?<!\S)/\*(?s:.*?)\*/|^=begin(?s:.*?)^=end""",
    re.MULTILINE,
)
_TEMPLATE_CODE = re.compile(r"<%(?![%#])(.*?)%>", re.DOTALL)
_DEFINITION = re.compile(r"(?m)^[ \t]*(class|define|function|node)\s+(?![\s{=])(?:::)?([\w:]*)")
# This follows a group 1 that holds the first line's indentation. The statement goes on while its
# lines are indented further, or close a bracket or a heredoc.
_REST_OF_STATEMENT = r".*(?:\n\1[ \t\]})|].*)*"

# Parts of a query, in PQL and as an array: `resources {` or `'from', 'resources'` is an entity, and
# `type = 'Host'` or `'=', 'type', 'Host'` is a test of the type that also names one.
_ENTITY = re.compile(r"""\b(\w+)\s*(?:\[[^\]]*\]\s*)?\{|['"](?:from['"],\s*['"]|select_)(\w+)""")
_ENTITIES_WITH_EXPORTS = ("resources", "catalogs", "edges")
_OTHER_ENTITIES = ("nodes", "facts", "fact_contents", "factsets", "inventory", "reports")
_TYPE_TEST = re.compile(r"""(?<![\w$.])type\s*(?:=(?!>)|~|in\b)|[=~n]['"],\s*['"]type['"]""")
_NEGATED_TYPE = re.compile(r"""(?:!|\bnot['"],)\W*type\b""")
_NAMED_TYPE = re.compile(
    r"""(?:(?<![\w$.])type\s*=|=['"],\s*['"]type['"],)[\s\\]*['"]([\w:]+)\\?['"]"""
)
_PARENTHESES_WITHOUT_TYPE = re.compile(r"(?<=\s)\((?:(?!\btype\b)[^()])*\)")
_REFERENCE = re.compile(r"\b([A-Z][\w:]*)\[")  # as puppetdbquery writes a resource


class QueryUse(NamedTuple):
    """A line of a manifest or of Hiera data that leads to an unseen query."""

    at: str
    code_name: str  # the class or define around the line; "" if any node may reach it
    types: frozenset[str] | None  # in lower case, the resource types that it may read; None: any


@dataclass(frozen=True)
class UnseenQuery:
    """A line that sends a query which only the real compiler can work out."""

    file: str  # the path from its module or environment down
    line: int
    environment: str | None
    uses: tuple[QueryUse, ...]  # empty if nothing names its function

    @property
    def at(self) -> str:
        return f"{self.file}:{self.line}"


class Definition(NamedTuple):
    """The head of a class, define, function or node block."""

    keyword: str = ""
    name: str = ""
    offset: int = 0


@dataclass(eq=False)
class SourceFile:
    """A manifest, function, template, Ruby file or file of Hiera data."""

    module: Module
    path: str  # from the --manifests folder
    text: str

    @cached_property
    def inside(self) -> PurePosixPath:
        """The path from the folder of the module or environment."""
        return PurePosixPath(self.path.removeprefix(self.module.folder))

    @property
    def is_data(self) -> bool:
        return self.inside.parts[0] != "templates" and self.inside.suffix in _DATA_SUFFIXES

    @cached_property
    def code(self) -> str:
        """The text less its comments and a template's literal text. Lines keep their numbers."""
        if self.inside.parts[0] != "templates":
            return _without_comments(self.text)
        pieces = _TEMPLATE_CODE.split(self.text)
        pieces[::2] = [" " + "\n" * text.count("\n") for text in pieces[::2]]
        pieces[1::2] = [_without_comments(code) for code in pieces[1::2]]
        return "".join(pieces)

    def line_of(self, offset: int) -> int:
        """Return the line of a position in `code`."""
        return self.code.count("\n", 0, offset) + 1

    def statement_at(self, line: int) -> tuple[int, int]:
        """Return the start and the end of a line, with the lines that its statement goes on in."""
        start = sum(len(text) + 1 for text in self.code.split("\n")[: line - 1])
        statement = re.compile(rf"([ \t]*){_REST_OF_STATEMENT}").match(self.code, start)
        return statement.span() if statement else (start, start)

    @cached_property
    def definitions(self) -> list[Definition]:
        """The file's definitions. A class outside the module's namespace is taken for mere text."""
        definitions = []
        for head in _DEFINITION.finditer(self.code) if self.inside.suffix == ".pp" else ():
            keyword, name = head.groups()
            if keyword == "function" or self.module.name in ("", name.partition("::")[0]):
                definitions.append(Definition(keyword, name, head.start()))
        return definitions

    def definition_around(self, offset: int) -> Definition:
        """Return the definition that a position is in, or an empty one."""
        earlier = [definition for definition in self.definitions if definition.offset <= offset]
        if not earlier:
            return Definition()
        # In a main manifest, code at top scope may follow a definition.
        since = self.code[earlier[-1].offset : offset]
        has_ended = not self.module.name and 0 < since.count("{") <= since.count("}")
        return Definition() if has_ended else earlier[-1]

    def calls_of(self, functions: str) -> Iterator[re.Match[str]]:
        """Yield each call of the functions whose names match a regular expression."""
        from_ruby = r"""\b(?:call_function|call|Deferred)[\s(]*['":]+|\bfunction_"""
        pattern = rf"(?:{from_ruby})(?:{functions})\b(?!:)"
        if self.inside.suffix in (".pp", ".epp"):
            pattern += rf"|(?<![\w$:])(?<!function )(?:::)?(?:{functions})(?=\s*\()"
            pattern += rf"|\.(?:{functions})\b(?!:)"
        return re.finditer(pattern, self.code)


def _without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda hit: hit["string"] or "\n" * hit[0].count("\n"), text)


def read_source_files(modules: Sequence[Module]) -> list[SourceFile]:
    """Return the manifests, functions, templates, Ruby files and Hiera data of these modules."""
    sources = []
    for module in modules:
        home = module.root / module.folder
        is_library = any((home / file).exists() for file in _LIBRARY_FILES)
        paths = [*module.files.values(), f"{module.folder}hiera.yaml"]
        for folder in () if is_library else _CODE_FOLDERS + _DATA_FOLDERS:
            for file in files_below(home / folder)[0]:
                if folder == "templates" or file.suffix in (".pp", ".rb", *_DATA_SUFFIXES):
                    paths.append(module.folder + file.relative_to(home).as_posix())
        for path in dict.fromkeys(paths):
            if text := read_text_or_empty(module.root / path):
                sources.append(SourceFile(module, path, text))
    return sources


def find_unseen_queries(
    sources: Sequence[SourceFile], seen_calls: Sequence[Collector]
) -> list[UnseenQuery]:
    """Return the lines that send a query, other than the calls that the manifest reader found."""
    seen_lines: set[tuple[Module | None, str, int]] = set()
    for call in seen_calls:
        last_line = call.line + call.span.exact.count("\n")
        seen_lines.update((call.module, call.path, n) for n in range(call.line, last_line + 1))

    search = _CallerSearch(sources)
    queries: dict[tuple[SourceFile, int], UnseenQuery] = {}
    for source in sources:
        module = source.module
        for match in _find_sending_calls(source):
            line = source.line_of(match.start())
            is_seen = "puppetdb_query" in match[0] and (module, source.path, line) in seen_lines
            if is_seen and source.definition_around(match.start()).keyword != "function":
                continue
            uses = tuple(dict.fromkeys(search.find_uses(source, match)))
            query = UnseenQuery(module.short_path(source.path), line, module.environment, uses)
            queries.setdefault((source, line), query)
    return sorted(queries.values(), key=lambda query: (query.file, query.line))


def _find_sending_calls(source: SourceFile) -> Iterator[re.Match[str]]:
    """Yield each place in a file that sends a query."""
    if "query" not in source.text and "PuppetDB::" not in source.text:
        return
    if source.is_data:
        yield from re.finditer(_NODE_QUERY_KEY, source.code)
    elif not re.fullmatch(_QUERY_FUNCTIONS, _function_name(source)):
        yield from source.calls_of(_QUERY_FUNCTIONS)
        yield from re.finditer(_LIBRARY_CALL, source.code)
        if source.inside.suffix == ".rb":
            yield from re.finditer(_QUERY_URL, source.code)


def _function_name(source: SourceFile) -> str:
    """Return the name of the function that a file is for, or "" if it is for none."""
    path = str(source.inside.with_suffix(""))
    if match := re.fullmatch("lib/puppet/(?:parser/)?functions/(.+)", path):
        return match[1].replace("/", "::")
    if path.startswith("functions/") and source.definitions:
        return source.definitions[0].name
    return ""


_Position = tuple[SourceFile, int]  # with an offset in the file's `code`


class _CallerSearch:
    """Follows a call back through the functions and templates around it, by their names."""

    def __init__(self, sources: Sequence[SourceFile]) -> None:
        self._sources = sources
        self._mentioning = cache(lambda word: [file for file in sources if word in file.text])

    def find_uses(self, source: SourceFile, call: re.Match[str]) -> Iterator[QueryUse]:
        """Yield the lines of manifests and data that lead to a call."""
        # Each entry has the text of the query so far: a caller may supply more of it.
        pending = [(source, call.start(), "")]
        visited = set()
        for file, offset, query_text in pending:
            if (file, offset) in visited:
                continue
            visited.add((file, offset))
            text = f"{query_text}\n{_call_text(file, offset)}"
            callers = self._find_callers(file, offset)
            if callers is not None:
                pending += [(*caller, text) for caller in callers]
                continue
            at = f"{file.module.short_path(file.path)}:{file.line_of(offset)}"
            keyword, name, _ = file.definition_around(offset)
            code_name = name if keyword in ("class", "define") else ""
            yield QueryUse(at, code_name, _types_read(call[0], text))

    def _find_callers(self, source: SourceFile, offset: int) -> list[_Position] | None:
        """Return the calls of the function or template at a position, or None if it is neither."""
        folder, stem = source.inside.parts[0], source.inside.stem
        keyword, name, _ = source.definition_around(offset)
        function = _function_name(source) or (name if keyword == "function" else "")
        # Any node may reach a Hiera backend: the server's own hiera.yaml, not here, may name it.
        if "LookupContext" in source.code or source.inside.match("lib/hiera/backend/*"):
            return None
        if function:
            return self._search(source, function, None)
        if folder == "templates":
            # `epp()` adds the suffix if it is left out.
            naming = rf"""{re.escape(source.inside.name)}|/{re.escape(stem)}['"]"""
        elif folder == "lib":
            naming = rf"\brequire.*\b{re.escape(stem)}\b"
        else:
            return None
        # If nothing names the file, any class of its module may still use it: a template's name
        # may be computed, and Puppet loads providers and facts unasked.
        return self._search(source, stem, naming) or self._definitions_in(source.module) or None

    def _search(self, called: SourceFile, word: str, pattern: str | None) -> list[_Position]:
        """Return the matches of a pattern, or else the calls of `word`, in the same environment."""
        callers = []
        for source in self._mentioning(word):
            environments = {called.module.environment, source.module.environment}
            if len(environments - {None}) > 1:
                continue
            if pattern or source.is_data:
                matches = re.finditer(pattern or rf"\b{re.escape(word)}\b", source.code)
            else:
                matches = source.calls_of(re.escape(word))
            callers += [(source, match.start()) for match in matches]
        return callers

    def _definitions_in(self, module: Module) -> list[_Position]:
        """Return the head of each class and define in a module."""
        heads = []
        for source in self._sources:
            if source.module is module and source.inside.parts[0] == "manifests":
                heads += [(source, definition.offset) for definition in source.definitions]
        return heads


def _call_text(source: SourceFile, offset: int) -> str:
    """Return a call with its arguments, and the earlier assignments of the variables in them."""
    before, rest = source.code[:offset], source.code[offset:]
    text, depth = rest.partition("\n")[0], 0
    if "(" in text:
        for parenthesis in re.finditer("[()]", rest):
            depth += 1 if parenthesis[0] == "(" else -1
            if depth <= 0:
                text = rest[: parenthesis.end()]
                break
    names = "|".join(re.findall(r"\w+", text))
    assignment = rf"(?m)^([ \t]*)[$@]?(?:{names})\s*=(?![>=~]){_REST_OF_STATEMENT}"
    return "\n".join([text, *(match[0] for match in re.finditer(assignment, before))])


def _types_read(function: str, text: str) -> frozenset[str] | None:
    """Return the resource types that a call of this query function may read, or None for any."""
    types = _NAMED_TYPE.findall(text)
    if re.search(_NODE_FUNCTIONS, function) or function == _NODE_QUERY_KEY:
        # Such a query returns nodes or facts, but may choose them by an export: `@@Host[db]`.
        types += re.findall(f"@@{_REFERENCE.pattern}", text)
    elif "resource" in function:  # puppetdbquery's `query_resources`, or its older name
        types += _REFERENCE.findall(text)
        if "$" in text or not types:  # A variable may name another type.
            return None
    elif not _reads_only_named_types(text):
        return None
    return frozenset(name.lower() for name in types)


def _reads_only_named_types(text: str) -> bool:
    """Tell whether a query, in PQL or as an array, reads no resource of a type it does not name."""
    entities = [in_pql or in_array for in_pql, in_array in _ENTITY.findall(text)]
    resource_queries = sum(entity in _ENTITIES_WITH_EXPORTS for entity in entities)
    if not resource_queries:
        # With no known entity in the text, the query is built somewhere else.
        return any(entity in _OTHER_ENTITIES for entity in entities)
    # Each query of resources, each side of an `or` and each test of `type` must name a type.
    # In `type = 'Host' or tag = 'x'`, the second side lets any type through.
    branches = 1 + len(re.findall(r"\bor\b", _PARENTHESES_WITHOUT_TYPE.sub("", text)))
    needed = max(resource_queries, branches, len(_TYPE_TEST.findall(text)))
    return len(_NAMED_TYPE.findall(text)) >= needed and not _NEGATED_TYPE.search(text)
