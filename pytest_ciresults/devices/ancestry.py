"""Which of this process's ancestors has set some variables, and what stands between the two."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

CURRENT_TEST = "PYTEST_CURRENT_TEST"
# pytest sets these for all that it starts, so they change wherever a pytest stands between two
# processes.
_SET_BY_PYTEST = (CURRENT_TEST, "PYTEST_VERSION")
_SHELLS = frozenset({"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"})
_SHELL_OPTIONS_WITH_VALUE = ("--init-file", "--rcfile", "-o", "-O")


class Process(NamedTuple):
    identity: str
    name: str
    command: Sequence[str]
    environ: Mapping[str, str]
    """As it was when the process started. Empty if it cannot be read."""
    reads_terminal: bool

    def runs(self, programs: tuple[str, ...]) -> bool:
        """Whether its program, or the script or module that Python runs, has such a prefix."""
        return any(name.startswith(programs) for name in (self.name, self._program()))

    def _program(self) -> str:
        words = [os.path.basename(word) for word in self.command] or [""]
        if words[0].lower().startswith("python"):
            return next((word for word in words[1:] if not word.startswith("-")), "")
        return words[0]

    @property
    def is_pytest(self) -> bool:
        return self._program() in ("pytest", "py.test")

    @property
    def is_interactive_shell(self) -> bool:
        if self._program().lstrip("-") not in _SHELLS:  # a login shell has a dash before its name
            return False
        arguments = self.command[1:]
        for previous, argument in zip(self.command, arguments):
            if not argument.startswith("-") and previous not in _SHELL_OPTIONS_WITH_VALUE:
                return False  # a script, or the text of -c
        return self.reads_terminal or "-i" in arguments


class Origin(NamedTuple):
    heirs: Sequence[Process]
    """The processes that started with the variables: this one first, then its parent, and so on."""
    setter: Process | None
    """The nearest that started without them. None if it is out of sight, as from a container."""

    @property
    def is_behind_test_or_prompt(self) -> bool:
        """Whether a pytest or an interactive shell has passed the variables on."""
        if any(heir.is_pytest or heir.is_interactive_shell for heir in self.heirs[1:]):
            return True
        return len({_pytest_variables(heir) for heir in self.heirs}) > 1

    @property
    def is_test_or_prompt(self) -> bool:
        """Whether a pytest or an interactive shell has set the variables itself."""
        if self.setter is None:
            return False
        if not self.heirs or self.setter.is_pytest or self.setter.is_interactive_shell:
            return True
        return _pytest_variables(self.setter) != _pytest_variables(self.heirs[-1])

    @property
    def is_batch_script(self) -> bool:
        """Whether Slurm has set them for a batch script.

        Such a script gets the variables of the task that submitted it.
        """
        if self.setter is None:
            return False
        return any(word.rstrip().endswith(".batch]") for word in self.setter.command[:2])


def _pytest_variables(process: Process) -> tuple[str | None, ...]:
    return tuple(map(process.environ.get, _SET_BY_PYTEST))


def origin_of(variables: Mapping[str, str | None], processes: Sequence[Process]) -> Origin:
    """``processes`` is the answer of ``lineage``."""
    for depth, process in enumerate(processes):
        if any(process.environ.get(name) != value for name, value in variables.items()):
            return Origin(processes[:depth], process)
    return Origin(processes, None)


def lineage() -> list[Process]:
    """This process, its parent, and so on."""
    import psutil

    processes = []
    with suppress(psutil.Error):  # an ancestor may exit meanwhile
        process: psutil.Process | None = psutil.Process()
        while process:
            facts = process.as_dict(["name", "cmdline", "environ", "create_time", "terminal"])
            ancestor = Process(
                identity=f"{process.pid}@{facts['create_time'] or 0:.0f}",
                name=facts["name"] or "",
                command=facts["cmdline"] or (),
                environ=facts["environ"] or {},
                reads_terminal=_reads_terminal(process.pid, has_terminal=bool(facts["terminal"])),
            )
            processes.append(ancestor)
            process = process.parent()
    return processes


def _reads_terminal(pid: int, has_terminal: bool) -> bool:
    """Only Linux tells what another process has as its input."""
    try:
        stdin = os.readlink(f"/proc/{pid}/fd/0")
    except OSError:
        return has_terminal
    return stdin.startswith(("/dev/pts/", "/dev/tty", "/dev/console"))
