"""Which code a run tests, so that a later run can tell whether the rows still hold."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..results.records import Code

GIT_TIMEOUT = 10.0  # seconds
MOST_FILES = 100_000  # to look at in a folder that git does not track
MOST_BYTES = 16 * 2**20  # to read of one changed file

# Of files that git does not track, only these count. Tests leave all kinds of others behind.
_SOURCES = (
    ".py",
    ".pyx",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".cuh",
    ".hip",
    ".cl",
    ".h",
    ".hpp",
    ".toml",
    ".ini",
    ".cfg",
)
_STATUS = (
    "git --no-optional-locks status --porcelain=v2 --branch -z --no-renames -unormal "
    "--ignored=matching"
)
# By an entry's first character: changed, unmerged, untracked and ignored.
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1, "!": 1}


class TooManyFiles(Exception):
    pass


def repository_of(folder: Path) -> Path | None:
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


class CodeProbe:
    """Asks git at once, and reads its answer later, so that git works while pytest collects."""

    def __init__(self, rootdir: Path, outputs: Sequence[Path] = ()) -> None:
        """``outputs`` are the files that the run itself writes."""
        self._rootdir = rootdir
        self._outputs = outputs
        self._root = repository_of(rootdir)
        self._git: subprocess.Popen[bytes] | None = None
        if self._root:
            with suppress(OSError):  # there is no git
                self._git = subprocess.Popen(
                    _STATUS.split(),
                    cwd=self._root,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

    def result(self) -> Code | None:
        """None where git cannot tell, and on every later call."""
        git = self._git
        self._git = None
        if git is None:
            return None
        with git:
            try:
                output, _ = git.communicate(timeout=GIT_TIMEOUT)
                return None if git.returncode else self._read(os.fsdecode(output).split("\0")[:-1])
            except (subprocess.TimeoutExpired, TooManyFiles):
                return None
            finally:
                git.kill()

    def _read(self, entries: list[str]) -> Code | None:
        assert self._root
        commit = ""
        changed: list[Path] = []
        for entry in entries:
            if entry.startswith("# branch.oid "):
                commit = entry.rpartition(" ")[2]
                continue
            kind = entry[0]
            if kind not in _FIELDS_BEFORE_PATH:
                continue
            path = self._root / entry.split(" ", _FIELDS_BEFORE_PATH[kind])[-1]
            if kind == "!":
                if self._rootdir.is_relative_to(path):  # git ignores the whole suite
                    return None
            elif kind == "?":
                if entry.endswith("/"):
                    changed += source_files(path)
                elif entry.endswith(_SOURCES):
                    changed.append(path)
            elif path not in self._outputs:
                changed.append(path)
        if not commit:
            return None
        return Code(commit, self._digest(sorted(changed)) if changed else "")

    def _digest(self, paths: list[Path]) -> str:
        from hashlib import sha256

        digest = sha256()
        for path in paths:
            digest.update(os.fsencode(os.path.relpath(path, self._root)))
            digest.update(sha256(_content(path)).digest())
        return digest.hexdigest()[:16]


def _content(path: Path) -> bytes:
    if os.path.exists(path / ".git"):  # a submodule
        return repr(CodeProbe(path).result() or os.urandom(8)).encode()
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b"gone"
    with path.open("rb") as file:
        return b"%d %s" % (path.stat().st_size, file.read(MOST_BYTES))


def source_files(folder: Path) -> Iterator[Path]:
    """Without hidden folders and Python environments. Raises TooManyFiles."""
    seen = 0
    for parent, subfolders, names in os.walk(folder):
        seen += len(names) + 1
        if seen > MOST_FILES:
            raise TooManyFiles
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        yield from (Path(parent, name) for name in names if name.endswith(_SOURCES))


def first_changed_since(time: float, folder: Path) -> Path | None:
    """Raises TooManyFiles."""
    for path in source_files(folder):
        # A copy can keep a file's old modification time, but not its old status time.
        if path.is_file() and path.stat().st_ctime > time:
            return path
    return None
