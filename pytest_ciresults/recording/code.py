"""Which code a run tests, so that a later run can tell whether the rows still hold."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..results.records import Code

PATIENCE = 10.0  # seconds for git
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
_STATUS = "git --no-optional-locks status --porcelain=v2 --branch -z --no-renames -unormal --ignored=matching"
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1, "!": 1}


class TooManyFiles(Exception):
    pass


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


class CodeProbe:
    """Asks git at once, and reads its answer later, so that git works while pytest collects."""

    def __init__(self, rootdir: Path, outputs: Sequence[Path] = ()) -> None:
        """``outputs`` are the files that the run itself writes."""
        self._rootdir, self._outputs = rootdir, outputs
        self._root = repository_of(rootdir)
        self._git: subprocess.Popen[bytes] | None = None
        try:
            if self._root:
                quiet = subprocess.DEVNULL
                self._git = subprocess.Popen(
                    _STATUS.split(),
                    cwd=self._root,
                    stdin=quiet,
                    stdout=subprocess.PIPE,
                    stderr=quiet,
                )
        except OSError:  # there is no git
            pass

    def result(self) -> Code | None:
        """None where git cannot tell, and on every later call."""
        git, self._git = self._git, None
        if git is None:
            return None
        with git:
            try:
                output, _ = git.communicate(timeout=PATIENCE)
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
            elif entry[0] in _FIELDS_BEFORE_PATH:
                path = self._root / entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1]
                if entry[0] == "?":
                    changed += (
                        source_files(path)
                        if entry.endswith("/")
                        else [path] * entry.endswith(_SOURCES)
                    )
                elif entry[0] != "!":
                    changed += [path] * (path not in self._outputs)
                elif self._rootdir.is_relative_to(path):  # git ignores the whole suite
                    return None
        return Code(commit, self._digest(sorted(changed)) if changed else "") if commit else None

    def _digest(self, paths: list[Path]) -> str:
        from hashlib import sha256

        digest = sha256()
        for path in paths:
            digest.update(
                os.fsencode(os.path.relpath(path, self._root)) + sha256(_content(path)).digest()
            )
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
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        subfolders[:] = [
            name
            for name in subfolders
            if not (is_environment or name.startswith((".", "__pycache__")))
        ]
        yield from (
            Path(parent, name) for name in names if name.endswith(_SOURCES) and not is_environment
        )


def first_changed_since(time: float, folder: Path) -> Path | None:
    """A copy can keep a file's old modification time, but not its old status time. Raises TooManyFiles."""
    return next(
        (path for path in source_files(folder) if path.is_file() and path.stat().st_ctime > time),
        None,
    )
