"""One file a check. Its docstring is its manual, and its CHECK all that other code knows of it."""

from importlib import import_module

from pdbaudit.checks.contract import Check

# In the order in which to fix them: what stops a compile, what is exposed, what is missing.
_FILES = (
    "duplicate_export",
    "missing_dependency",
    "rejected_export",
    "exposed_secret",
    "wrong_source",
    "host_local",
    "cross_boundary",
    "wrong_role",
    "misaddressed",
    "ignored_tag",
    "cross_environment",
    "accidental_match",
    "lost_value",
    "misread_export",
    "misplaced_fragment",
    "orphan_fragment",
    "missing_flow",
    "empty_collector",
    "broken_query",
    "uncollected_export",
    "self_realized",
    "ghost_copy",
    "stale_export",
    "stale_receiver",
    "broad_collector",
)

BY_NAME: dict[str, Check] = {
    file.replace("_", "-"): import_module(f"{__name__}.{file}").CHECK for file in _FILES
}
CHECKS = tuple(BY_NAME)
LEAK_CHECKS = tuple(name for name in CHECKS if BY_NAME[name].leak)
DRAWN_CHECKS = tuple(name for name in CHECKS if name in LEAK_CHECKS or BY_NAME[name].marks_routes)
