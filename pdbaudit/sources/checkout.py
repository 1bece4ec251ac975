"""Rebuilds the deployed code from a git checkout, for `preview --base`.

The deployed code is put in a temporary folder. It has the files of the merge base, and links to
what git ignores in the checkout, such as installed modules and private data. The checkout is only
read: git writes no index, and runs no hook and no filter that `git status` would not.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.wording import count, some
from pdbaudit.manifests.layout import Puppetfile, absolute, read_text_or_empty
from pdbaudit.sources.compiler.code import SHARED, differ, entries_below

# git's modes.
_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"
_SIGNS_OF_CODE = (
    *("environment.conf", "Puppetfile", "manifests/*.pp"),
    *("environments/*/environment.conf", "environments/*/manifests/*.pp"),
)
# In a hook, these would lead git to the hook's repository from a submodule or from r10k's clones.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_WAY_OUT = "Or compare two folders, with --manifests and --proposed."
_BEHIND = (
    "{} has {} that the checkout lacks, so this compares with their merge base, {}. If nodes "
    "that run the later code are not checked, merge or rebase."
)
# What a declaration in a Puppetfile says outright, with no Ruby to work out.
_FORGE_RELEASE = re.compile(r"'([\w/-]+)' ?, ?(?::?version(?::| ?=>) ?)?'(\d[\w.+-]*)'")
_GIT_URL = re.compile(r"\bgit(?::| ?=>) ?'([^'#]+)'")
_GIT_REF = re.compile(r"\b(?:commit|tag|ref|branch)(?::| ?=>) ?'([^'#]+)'")


@dataclass(frozen=True)
class Checkout:
    """A git checkout that holds the proposed code, and the commit to compare it with."""

    top: Path
    code: Path  # the folder of Puppet code: `top`, or one inside it
    merge_base: str
    notices: list[str]


def find_checkout(base: str, code: Path | None) -> Checkout:
    """Return the checkout around the folder `code`, or else around the current folder."""
    if not shutil.which("git"):
        raise UsageError(f"--base needs git. Install it. {_WAY_OUT}")
    if code and not code.is_dir():
        raise UsageError(f"--proposed {code} is not a folder.")
    start = (code or Path()).resolve()
    found = _run_git(start, "rev-parse", "--show-toplevel")
    if found.returncode:
        raise UsageError(f"--base is for a git checkout, and in {start} git says: {_said(found)}")
    top = Path(os.fsdecode(found.stdout).removesuffix("\n")).resolve()

    commit = _find_commit(top, base)
    if not commit:
        raise UsageError(
            f"--base {base} is no branch, tag or commit in {top}. In CI, fetch it first, and name "
            "it with its remote, as in origin/production."
        )
    # Until a merge is committed, the files have two parents.
    heads = ["HEAD", *filter(None, [_find_commit(top, "MERGE_HEAD")])]
    merge_base = _run_git(top, "merge-base", commit, *heads).stdout.decode().strip()
    if not merge_base and _git(top, "rev-parse", "--is-shallow-repository").strip() == b"true":
        raise UsageError(
            f"This clone is too shallow to tell where it left {base}. Run `git fetch --unshallow`, "
            "or set fetch-depth: 0 on GitHub or GIT_DEPTH: 0 on GitLab."
        )
    if not merge_base:
        raise UsageError(f"--base {base} and the checkout have no commit in common.")

    notices = []
    if behind := int(_git(top, "rev-list", "--count", f"{merge_base}..{commit}")):
        notices.append(_BEHIND.format(base, count(behind, "commit"), merge_base[:10]))
    return Checkout(top, start if code else _find_code(top, start), merge_base, notices)


def _find_commit(repository: Path, name: str) -> str:
    """Return the id of the commit with this name, or "" if there is none."""
    if name.startswith("-"):
        return ""
    found = _run_git(repository, "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
    return "" if found.returncode else found.stdout.decode().strip()


def _find_code(top: Path, start: Path) -> Path:
    """Return the outermost folder of Puppet code on the way from `top` down to `start`."""
    for folder in reversed([start, *start.parents]):
        if folder.is_relative_to(top) and any(any(folder.glob(sign)) for sign in _SIGNS_OF_CODE):
            return folder
    return top


@contextmanager
def deployed_code(checkout: Checkout) -> Iterator[Checkout]:
    """Yield the checkout as it would be with git's changes since the merge base undone."""
    with TemporaryDirectory(prefix="pdbaudit-base-") as scratch:
        # The names are kept, since a folder in `environments` is named after its environment.
        top = Path(scratch).resolve() / checkout.top.parent.name / checkout.top.name
        old = _OldTree(checkout.top, top)
        old.add_repository(checkout.top, checkout.merge_base)
        code = old.counterpart(checkout.code)
        if not code.is_dir():
            raise UsageError(f"The merge base has no file in {checkout.code}.")
        for folder in (checkout.code, *sorted(checkout.code.glob("environments/*"))):
            old.add_modules(folder)
        old.refuse_hidden_deletions(checkout.code)
        # r10k has finished, and so cannot write through a link into the checkout.
        old.add_links()
        yield replace(checkout, top=top, code=code)


class _OldTree:
    """An _OldTree fills the folder `old`. Its methods take paths in the checkout, `new`."""

    def __init__(self, new: Path, old: Path) -> None:
        self._new, self._old = new, old
        self._links: dict[Path, Path] = {}  # the merge base's symbolic links, and what they say
        self._tracked: set[Path] = set()  # the files that git tracks, and their folders
        self._shared: list[Path] = []  # ignored or installed, and so linked into the old tree
        self._reinstalled: set[Path] = set()  # the modules of a Puppetfile that differs
        self._left_behind: set[Path] = set()  # deleted from git, and still there as ignored files

    def counterpart(self, path: Path) -> Path:
        return self._old / path.relative_to(self._new)

    def add_repository(self, repository: Path, commit: str) -> None:
        """Write the commit's files. One that has not changed is copied from the checkout."""
        changed, ignored = _read_changes(repository, commit)
        if repository != self._new and not changed:
            self._shared.append(repository)
            return
        self._shared += ignored
        files = _read_tree(repository, commit)
        _refuse_filters(repository, changed & files.keys())
        tracked = _names(_git(repository, "ls-files", "-z"))
        for name in tracked:
            self._note_tracked(repository / name)
        for name in files.keys() - tracked:
            path = repository / name
            if path.is_file() and not {path, *path.parents}.isdisjoint(ignored):
                self._left_behind.add(path)
        for name, (mode, object_id) in files.items():
            path = repository / name
            old = self.counterpart(path)
            self._note_tracked(path)
            if mode == _SUBMODULE:
                self._add_submodule(repository, name, object_id, name in changed)
            elif mode == _LINK and name not in changed and path.is_symlink():
                self._links[path] = path.readlink()
            elif mode == _LINK:
                self._links[path] = Path(os.fsdecode(_git(repository, "cat-file", "-p", object_id)))
            elif name in changed:
                old.parent.mkdir(parents=True, exist_ok=True)
                # What is left for --filters to do is built into git, such as line ends.
                content = _git(repository, "cat-file", "--filters", f"--path={name}", object_id)
                old.write_bytes(content)
                old.chmod(0o755 if mode == _EXECUTABLE else 0o644)
            elif path.is_file():  # A sparse checkout lacks some.
                old.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, old)

    def refuse_hidden_deletions(self, code: Path) -> None:
        """Raise UsageError if the checkout has files that a fresh clone of it would lack."""
        if files := sorted(path for path in self._left_behind if code in path.parents):
            names = some([str(path.relative_to(self._new)) for path in files])
            raise UsageError(
                f"The change deletes from git what is still here, ignored: {names}. A deploy "
                f"would lack that, so move it away or preview a fresh clone. {_WAY_OUT}"
            )

    def _note_tracked(self, file: Path) -> None:
        self._tracked.add(file)
        if file.parent not in self._tracked:
            self._tracked.update(file.parents)

    def _add_submodule(self, repository: Path, name: str, commit: str, has_changed: bool) -> None:
        folder = repository / name
        is_present = (folder / ".git").exists()
        if not (is_present or has_changed):
            self._shared.append(folder)
            return
        if not (is_present and _find_commit(folder, commit)):
            raise UsageError(
                f"The merge base has the submodule {folder} at {commit[:10]}, which the checkout "
                f"lacks. Run `git submodule update --init`, and `git fetch` in it. {_WAY_OUT}"
            )
        proposed = _git(repository, "ls-files", "--stage", "--", name).decode(errors="replace")
        if proposed and commit not in proposed and _find_commit(folder, "HEAD") == commit:
            raise UsageError(
                f"The change moves the submodule {folder}, but its files are still the old ones. "
                "Run `git submodule update`."
            )
        self.add_repository(folder, commit)

    def add_modules(self, folder: Path) -> None:
        """Share the modules of the folder's Puppetfile, or else install the old ones."""
        file = folder / "Puppetfile"
        if not {file, *file.parents}.isdisjoint(self._shared):
            old_folder = folder  # The Puppetfile itself serves both sides.
        else:
            old_folder = self.counterpart(folder)
        if file in self._links:
            self._link(file, self._old_target(file, self._links[file]))
        old, new = Puppetfile(old_folder), Puppetfile(folder)
        modules = set(new.folders.values())
        # A deploy installs these, whether or not git once had them.
        self._left_behind = {path for path in self._left_behind if modules.isdisjoint(path.parents)}
        if (old.declarations, old.other_code) == (new.declarations, new.other_code):
            self._share_modules(modules)
            return
        # r10k must write nothing outside the temporary folder.
        stays_inside = all(self._old in module.parents for module in old.folders.values())
        if not (stays_inside and all(self._new in module.parents for module in modules)):
            raise UsageError(f"{file} differs, and installs outside the checkout. {_WAY_OUT}")
        self._reinstalled |= modules
        self._reinstalled |= {_moved(path, self._old, self._new) for path in old.folders.values()}
        if (old_folder / "Puppetfile").is_file():
            _install_modules(old_folder, file)
        if stale := self._find_stale_modules(old, new):
            raise UsageError(
                f"{file} differs, but the installed modules do not show the change: {some(stale)}. "
                f"Run `r10k puppetfile install`, and preview again. {_WAY_OUT}"
            )

    def _share_modules(self, modules: Iterable[Path]) -> None:
        """Let installed modules serve both sides, even if .gitignore does not list them."""
        for module in modules:
            if self._new not in module.parents:
                continue
            link = next((path for path in module.parents[::-1] if path.is_symlink()), None)
            if (link or module) not in self._tracked:
                self._shared.insert(0, link or module)

    def _find_stale_modules(self, old: Puppetfile, new: Puppetfile) -> list[str]:
        """Return the modules that the change concerns, and that the checkout has not followed."""

        def has_changed(name: str) -> bool:
            return differ(self.counterpart(new.folders[name]), new.folders[name])

        stale = []
        for name, module in new.folders.items():
            declaration = new.declarations[name]
            if declaration == old.declarations.get(name):
                is_followed = module.is_dir() or not has_changed(name)
            elif (is_as_declared := _is_as_declared(module, declaration)) is not None:
                is_followed = is_as_declared
            else:
                is_followed = module.is_dir() and has_changed(name)
            if not is_followed:
                stale.append(name)
        for name in old.folders.keys() - new.folders.keys():
            removed = _moved(old.folders[name], self._old, self._new)
            if removed.exists() and removed not in self._tracked:
                stale.append(name)
        # If only other Ruby has changed, such as a variable, it may concern any module.
        if old.declarations == new.declarations and not any(map(has_changed, new.folders)):
            return sorted(new.folders) or ["those that its Ruby names"]
        return sorted(stale)

    def add_links(self) -> None:
        """Add the merge base's own links, and links to what serves both sides."""
        for path, text in self._links.items():
            self._link(path, self._old_target(path, text))
        # These folders cannot be linked whole, since something in them must differ.
        split = {path.parent for path in self._tracked}
        for path in (*self._reinstalled, *self._links_back_into_the_checkout()):
            split.update(path.parents)
        waiting = self._shared[::-1]
        while waiting:
            path = waiting.pop()
            if path in self._reinstalled or not self._reinstalled.isdisjoint(path.parents):
                continue
            if path.is_symlink():
                self._link(path, self._old_target(path, path.readlink()))
            elif path in split and path.is_dir():
                waiting += [inner for inner in path.iterdir() if inner.name != ".git"]
            elif path.exists():
                self._link(path, path)

        # A checkout in a code directory has that directory's modules and Hiera around it.
        for new, old in ((self._new, self._old), (self._new.parent, self._old.parent)):
            if new.name == "environments":
                for name in SHARED:
                    if (new.parent / name).exists():
                        (old.parent / name).symlink_to(new.parent / name)
                break

    def _links_back_into_the_checkout(self) -> Iterator[Path]:
        """Yield the links in shared folders that lead out of them, such as modules/role."""
        for shared in self._shared:
            entries = () if shared.is_symlink() else entries_below(shared)
            for link in (Path(entry) for entry in entries if entry.is_symlink()):
                target = absolute(link.parent / link.readlink())
                if target.is_relative_to(self._new) and not target.is_relative_to(shared):
                    yield link

    def _old_target(self, link: Path, text: Path) -> Path:
        """Return where the link must lead on the old side, which is in another place."""
        return _moved(absolute(link.parent / text), self._new, self._old)

    def _link(self, path: Path, target: Path) -> None:
        """Make the path's counterpart a link, unless it exists or a file or link is in the way."""
        link = self.counterpart(path)
        nearest = next(each for each in (link, *link.parents) if os.path.lexists(each))
        if nearest != link and nearest.is_dir() and nearest.resolve() == nearest:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def _moved(path: Path, top: Path, other_top: Path) -> Path:
    """Return the same relative path below `other_top`, or else the path, if outside `top`."""
    return other_top / path.relative_to(top) if path.is_relative_to(top) else path


def _install_modules(folder: Path, proposed_file: Path) -> None:
    """Run r10k on the old Puppetfile in the folder. The proposed one is Ruby, and is never run."""
    if not shutil.which("r10k"):
        raise UsageError(
            f"{proposed_file} differs from that of the merge base, so the installed modules cannot "
            f"serve both sides. Install r10k, which then installs the old ones. {_WAY_OUT}"
        )
    done = _run(folder, "r10k", "puppetfile", "install")
    if done.returncode:
        raise CannotAuditError(f"r10k could not install the merge base's modules: {_said(done)}")


def _is_as_declared(module: Path, declaration: str) -> bool | None:
    """Return whether an installed module is the declared release or commit. None: cannot tell."""
    url, ref = _GIT_URL.search(declaration), _GIT_REF.search(declaration)
    if ref and "default_branch" not in declaration and (module / ".git").exists():
        origin = _run_git(module, "config", "remote.origin.url").stdout
        if url and url[1] != os.fsdecode(origin).strip():
            return False
        # r10k fetches from its cache, which is a second remote.
        commits = {_find_commit(module, remote + ref[1]) for remote in ("", "origin/", "cache/")}
        return _find_commit(module, "HEAD") in commits
    if release := _FORGE_RELEASE.match(declaration):
        with suppress(ValueError, LookupError, TypeError):
            metadata = json.loads(read_text_or_empty(module / "metadata.json"))
            installed = f"{metadata['name']} {metadata['version']}".replace("/", "-")
            return installed.lower() == " ".join(release.groups()).replace("/", "-").lower()
    return None


# Asking git


def _read_changes(repository: Path, commit: str) -> tuple[set[str], list[Path]]:
    """Return the names of the files that may differ from the commit's, and the ignored paths."""
    options = "-z", "--no-renames", "--ignore-submodules=none"
    committed = _git(repository, "diff-tree", *options, "-r", "--name-only", commit, "HEAD", "--")
    changed = set(_names(committed))
    ignored = []
    status = _git(repository, "status", *options, "--porcelain", "-uall", "--ignored=matching")
    for line in _names(status):
        if line.startswith("!! "):
            ignored.append(repository / line[3:])
        else:
            changed.add(line[3:])
    # `git status` does not look at a file with --skip-worktree (S) or --assume-unchanged (h).
    for line in _names(_git(repository, "ls-files", "-v", "-z")):
        if line[0] == "h" or (line[0] in "Ss" and os.path.lexists(repository / line[2:])):
            changed.add(line[2:])
    return changed, ignored


def _read_tree(repository: Path, commit: str) -> dict[str, tuple[str, str]]:
    """Return the mode and the object's id of each file in the commit, by its name."""
    files = {}
    for line in _names(_git(repository, "ls-tree", "-r", "-z", commit)):
        details, _, name = line.partition("\t")
        mode, _, object_id = details.split()
        files[name] = mode, object_id
    return files


def _refuse_filters(repository: Path, names: Iterable[str]) -> None:
    """Raise UsageError if only a program, such as git-crypt, could give a file's old text."""
    asked = b"".join(os.fsencode(name) + b"\0" for name in sorted(names))
    answer = _names(_git(repository, "check-attr", "-z", "--stdin", "filter", given=asked))
    settings = _names(_git(repository, "config", "--list", "--name-only", "-z"))
    for name, driver in zip(answer[::3], answer[2::3], strict=True):
        if f"filter.{driver}.smudge" in settings or f"filter.{driver}.process" in settings:
            raise UsageError(
                f"{repository / name} has changed, and git keeps it through the filter {driver}, "
                f"which is not run here. Use a clone that does not set that filter up. {_WAY_OUT}"
            )


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _git(repository: Path, *arguments: str, given: bytes = b"") -> bytes:
    """Return what git prints, or raise CannotAuditError."""
    done = _run_git(repository, *arguments, given=given)
    if done.returncode:
        raise CannotAuditError(f"git {arguments[0]} failed in {repository}: {_said(done)}")
    return done.stdout


def _run_git(
    repository: Path, *arguments: str, given: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    only_reading = "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor="
    return _run(repository, "git", *only_reading, *arguments, given=given)


def _run(folder: Path, *command: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    variables = {name: os.environ[name] for name in os.environ.keys() - _REPOSITORY_VARIABLES}
    return subprocess.run(command, cwd=folder, env=variables, input=given, capture_output=True)


def _said(done: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(done.stderr.decode(errors="replace").split())[:500]
