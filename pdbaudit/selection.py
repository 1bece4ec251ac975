"""Which exports and nodes a command reports on. It never narrows the evidence."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase


def matches_any(text: str | None, patterns: Iterable[str]) -> bool:
    # Titles hold brackets often enough that a pattern must also match itself.
    return text is not None and any(text == each or fnmatchcase(text, each) for each in patterns)


def host_name(certname: str) -> str:
    return certname.partition(".")[0]


def code_name(typed: str) -> str:
    """A class or type name as people type it, in the form that it is compared in."""
    return typed.strip().removeprefix("::").lower()


def capitalised(name: str) -> str:
    """The same name as PuppetDB writes it."""
    return "::".join(part.capitalize() for part in name.removeprefix("::").split("::"))


@dataclass(frozen=True)
class Selection:
    """Each field lists alternatives, as shell patterns. An empty one selects everything."""

    tags: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # A lone string would otherwise be read as a list of its letters.
        for name, value in vars(self).items():
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))

    @property
    def narrows_exports(self) -> bool:
        return bool(self.tags or self.types or self.targets)

    def takes_type(self, type_: str) -> bool:
        return not self.types or matches_any(type_.lower(), map(code_name, self.types))

    def takes_tags(self, tags: Iterable[str]) -> bool:
        wanted = [tag.strip().lower() for tag in self.tags]
        return not wanted or any(matches_any(tag, wanted) for tag in tags)

    def takes_targets(self, targets: Iterable[str]) -> bool:
        return not self.targets or any(matches_any(target, self.targets) for target in targets)
