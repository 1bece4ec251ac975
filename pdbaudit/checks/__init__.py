"""One file a check: a pure function of the fleet and the policy, whose docstring is its manual."""

from importlib import import_module
from types import ModuleType

LEAK_CHECKS = (
    "host-local",
    "cross-boundary",
    "wrong-role",
    "misaddressed",
    "ignored-tag",
    "cross-environment",
)
# In the order in which to fix them: what stops a compile, what is exposed, what is missing.
CHECKS = (
    "duplicate-export",
    "missing-dependency",
    "exposed-secret",
    *LEAK_CHECKS,
    "lost-value",
    "orphan-fragment",
    "missing-flow",
    "empty-collector",
    "uncollected-export",
    "self-realized",
    "ghost-copy",
    "stale-export",
    "stale-receiver",
    "broad-collector",
)


def module_of(check: str) -> ModuleType:
    return import_module(f"pdbaudit.checks.{check.replace('-', '_')}")
