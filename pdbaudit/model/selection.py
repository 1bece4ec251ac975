"""Which exports and nodes a command reports on. It never narrows the evidence."""

from collections.abc import Iterable
from dataclasses import dataclass

from pdbaudit.common.patterns import matches_any
from pdbaudit.puppet.names import code_name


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
