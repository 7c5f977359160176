"""The guarded process's side: starting a watchdog, and talking to it."""

from __future__ import annotations

import faulthandler
import io
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..protocol.watchdog import (
    FAMILY_VARIABLE,
    PROBE,
    Alive,
    Enter,
    Exiting,
    Stopping,
    ToWatchdog,
    encode,
)
from ..util.clock import now
from ..util.environment import set_variables

if TYPE_CHECKING:
    from ..protocol.scratch import Scratch

PATIENCE = 30.0  # seconds for the scribe to answer

_ORDERS_VARIABLE = "PYTEST_CIRESULTS_ORDERS"
_BOOT = (
    f"import json, os, sys; orders = json.loads(os.environ['{_ORDERS_VARIABLE}']); "
    "sys.path += orders.pop('path'); from {module} import main; main(**orders)"
)


class _Companion:
    """A small process beside this one, and the pipe to it."""

    def __init__(
        self,
        module: str,
        files: Sequence[int],
        own_session: bool,
        variables: Mapping[str, str],
        **orders: object,
    ) -> None:
        reader, writer = os.pipe()
        self._messages = io.FileIO(
            writer, "w", closefd=False
        )  # open until the process is gone, or _close
        pidfd = _pidfd()
        handed = [reader] if pidfd is None else [reader, pidfd]
        path = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)]
        orders.update(messages=reader, pidfd=pidfd, path=path)
        boot = _BOOT.format(module=f"{__package__}.{module}")
        # The shell leaves at once, so the companion is no child that a test could wait for or count.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-S", "-c", boot],
            env={**os.environ, **variables, "PYTHONPATH": "", _ORDERS_VARIABLE: json.dumps(orders)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[*handed, *files],
            cwd="/",
            start_new_session=own_session,
            check=True,
        )
        for fd in handed:
            os.close(fd)

    def tell(self, message: ToWatchdog) -> None:
        with suppress(OSError, ValueError):  # without its watchdog, a process still runs its tests
            data = encode(message)
            while data := data[self._messages.write(data) :]:  # a signal can cut a long write short
                pass

    def _close(self) -> None:
        with suppress(OSError, ValueError):
            fd = self._messages.fileno()
            self._messages.close()
            os.close(fd)


class _Guard(_Companion):
    def __init__(
        self, watchdog: str, files: Sequence[int], own_session: bool, **orders: object
    ) -> None:
        token = os.urandom(8).hex()
        super().__init__(watchdog, files, own_session, {}, pid=os.getpid(), token=token, **orders)
        family = f"{os.environ.get(FAMILY_VARIABLE, '')} {token}".strip()
        self._leave_family = set_variables({FAMILY_VARIABLE: family})
        os.register_at_fork(after_in_child=self._close)


class Scribe(_Companion):
    """It is of no family, as it must outlive a kill to write the last output. It then ends by itself."""

    def __init__(self, outputs: Sequence[int]) -> None:
        self._answers, answers = os.pipe()
        self._board, name = tempfile.mkstemp(prefix="ciresults-")
        os.unlink(name)
        files = {"answers": answers, "board": self._board}
        super().__init__(
            "log_writer",
            [*files.values(), *outputs],
            True,
            {FAMILY_VARIABLE: ""},
            outputs=outputs,
            **files,
        )
        os.close(answers)

    def post(self, path: str = "", nodeid: str = "") -> None:
        """Say which attempt runs now. Waking the scribe with a message would cost as much as an empty test."""
        with suppress(OSError):
            os.pwrite(self._board, f"{path}\0{nodeid[:1000]}\0".encode(errors="surrogatepass"), 0)

    def ask(self, message: ToWatchdog) -> str | None:
        """What has gone wrong with the logs, if anything. None if the scribe is gone or stuck."""
        self.tell(message)
        poll = select.poll()
        poll.register(self._answers, select.POLLIN)
        with suppress(OSError):
            if (
                not self._messages.closed
                and poll.poll(PATIENCE * 1000)
                and (line := os.read(self._answers, 4096))
            ):
                return line.decode(errors="replace").strip()
        self._close()
        return None


def _pidfd() -> int | None:
    try:
        return os.pidfd_open(os.getpid())
    except (AttributeError, OSError):
        return None  # the watchdog then goes by its pipe closing


class WorkerGuard(_Guard):
    """``line`` is the worker's connection, in and out. ``held`` are locks to keep until its whole family is gone."""

    def __init__(
        self,
        scratch: Scratch,
        line: Sequence[int],
        *,
        captured: bool,
        is_server: bool,
        is_rank: bool,
        held: Sequence[int],
    ) -> None:
        self._stack, self._is_rank = scratch.stack, is_rank
        if not is_server:
            with suppress(OSError, ValueError):
                os.setpgid(
                    0, 0
                )  # marks its forks, whose environment others see as it was at start-up
                for number in (
                    signal.SIGTTIN,
                    signal.SIGTTOU,
                ):  # a prompt on the terminal must fail, not stop it
                    signal.signal(number, signal.SIG_IGN)
        outputs = [os.dup(1), os.dup(2)] if captured else []
        super().__init__(
            "of_worker",
            [*line, *outputs, *held, scratch.stack, scratch.findings],
            own_session=True,
            line=line,
            outputs=outputs,
            stack=scratch.stack,
            findings=scratch.findings,
            is_server=is_server,
            is_rank=is_rank,
        )
        for fd in outputs:
            os.close(fd)
        self.keep_stack()
        if not is_server:
            os.register_at_fork(after_in_child=partial(_hang_up, line))

    def keep_stack(self) -> None:
        """Have a crash, or the watchdog's probe, leave the Python stack where the watchdog finds it."""
        faulthandler.enable(self._stack)
        # A rank is probed as it is dismissed, and a look at execnet's busy thread could crash it.
        faulthandler.register(PROBE, self._stack, all_threads=not self._is_rank)

    def release(self) -> None:
        """For a process that lives on after its run."""
        self.tell(Enter("finished"))
        faulthandler.unregister(PROBE)
        self._close()
        self._leave_family()


def _hang_up(line: Sequence[int]) -> None:
    """A fork that kept the line open would make a worker that has ended look alive."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in line:
        os.dup2(nothing, fd, inheritable=False)
    os.close(nothing)


class MainGuard(_Guard):
    """Makes SIGTERM and the deadline act like Ctrl-C, and has the watchdog end the run if they do not get through."""

    def __init__(
        self, run_id: str, csv_path: Path | None, appending: bool, deadline: float | None
    ) -> None:
        (signals, self._signals), (faults, self._faults), stderr = os.pipe(), os.pipe(), os.dup(2)
        os.set_blocking(self._signals, False)
        super().__init__(
            "of_main",
            [signals, faults, stderr],
            own_session=False,
            signals=signals,
            faults=faults,
            stderr=stderr,
            run_id=run_id,
            csv_path=csv_path and str(csv_path),
            appending=appending,
            deadline=deadline,
        )
        for fd in (signals, faults, stderr):
            os.close(fd)
        self.terminated = self.met_deadline = False
        self.deadline = deadline
        """Set to None once no case can begin, so that the run's files are written in peace."""
        self._before: dict[int, Any] = {PROBE: signal.signal(PROBE, self._on_probe)}
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._before[signal.SIGTERM] = signal.signal(signal.SIGTERM, self._on_sigterm)
        self._relayed: list[int] = []
        self.relay_signals()
        self._mask = threading.local()
        os.register_at_fork(
            before=self._block, after_in_parent=self._unblock, after_in_child=self._in_fork
        )

    @staticmethod
    def possible() -> bool:
        return threading.current_thread() is threading.main_thread()

    def relay_signals(self) -> None:
        """Tell the watchdog of SIGINT and SIGTERM. Call it again once conftest.py may have set its own handlers."""
        self._stop_relaying()
        self._relayed = [
            each for each in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(each))
        ]
        for number in self._relayed:
            # faulthandler's handler is native, so it reaches the watchdog while the GIL is held.
            faulthandler.register(number, self._signals, chain=True)

    def finish(self, exiting: Exiting) -> None:
        """The watchdog stays if it must watch for a crash, or see to it that a terminated process exits."""
        self.tell(exiting)
        self._restore_handlers()
        self._leave_family()
        os.close(self._signals)
        if exiting.lines_on_crash:
            faulthandler.enable(self._faults)
        elif not self.terminated:
            os.close(self._faults)
            self._close()

    def _on_probe(self, *_: object) -> None:
        __tracebackhide__ = True
        self.tell(Alive())
        if self.deadline is not None and now() >= self.deadline and not self.terminated:
            self.terminated = self.met_deadline = True
            raise KeyboardInterrupt("the deadline has passed")

    def _on_sigterm(self, *_: object) -> None:
        __tracebackhide__ = (
            True  # pytest then names the line that was interrupted, as it does for Ctrl-C
        )
        self.tell(Stopping(terminated=True))
        if not self.terminated:  # a second one must not break into the writing of results
            self.terminated = True
            raise KeyboardInterrupt("SIGTERM")

    def _stop_relaying(self) -> None:
        while self._relayed:
            number = self._relayed.pop()
            current = signal.getsignal(number)
            faulthandler.unregister(number)
            if current is not None:
                signal.signal(number, current)

    def _restore_handlers(self) -> None:
        self._stop_relaying()
        ours = signal.getsignal(signal.SIGTERM) == self._on_sigterm
        for known, handler in self._before.items():
            if known == PROBE or ours:
                signal.signal(known, handler or signal.SIG_DFL)
        self._before = {}

    # A fork must die of SIGTERM as it would without us, or `Pool.terminate` hangs. Python drops a signal
    # that comes before the child has its own handlers, so hold it back until then.

    def _block(self) -> None:
        self._mask.before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask.before)

    def _in_fork(self) -> None:
        self._restore_handlers()
        self._unblock()
