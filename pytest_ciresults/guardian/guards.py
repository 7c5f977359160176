"""The guarded process's side: starting a guardian, and talking to it."""

from __future__ import annotations

import faulthandler
import io
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .watching import FAMILY_VARIABLE, PROBE, STACK_FILE

_ORDERS_VARIABLE = "PYTEST_CIRESULTS_ORDERS"
_BOOT = (
    f"import json, os, sys; orders = json.loads(os.environ['{_ORDERS_VARIABLE}']); "
    "sys.path += orders.pop('path'); from {module} import main; main(**orders)"
)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Guard:
    def __init__(self, guardian: str, files: Sequence[int], own_session: bool, **orders: object) -> None:
        reader, writer = os.pipe()
        self._messages = io.FileIO(writer, "w")
        token, pidfd = os.urandom(8).hex(), _pidfd()
        handed = [reader] if pidfd is None else [reader, pidfd]
        path = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)]
        orders.update(pid=os.getpid(), token=token, messages=reader, pidfd=pidfd, path=path)
        boot = _BOOT.format(module=f"{__package__}.{guardian}")
        # The shell leaves at once, so the guardian is no child that a test could wait for or count.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-S", "-c", boot],
            env={**os.environ, "PYTHONPATH": "", _ORDERS_VARIABLE: json.dumps(orders)},
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            pass_fds=[*handed, *files], cwd="/", start_new_session=own_session, check=True,
        )  # fmt: skip
        for fd in handed:
            os.close(fd)
        self._family_before = os.environ.get(FAMILY_VARIABLE)
        os.environ[FAMILY_VARIABLE] = f"{self._family_before or ''} {token}".strip()
        os.register_at_fork(after_in_child=self._messages.close)

    def _tell(self, message: str) -> None:
        with suppress(OSError, ValueError):  # without its guardian, a process still runs its tests
            self._messages.write(f"{message}\n".encode())

    def _leave_family(self) -> None:
        os.environ.pop(FAMILY_VARIABLE, None)
        if self._family_before:
            os.environ[FAMILY_VARIABLE] = self._family_before


def _pidfd() -> int | None:
    try:
        return os.pidfd_open(os.getpid())
    except (AttributeError, OSError):
        return None  # the guardian then goes by its pipe closing


class WorkerGuard(_Guard):
    """``line`` is the worker's connection, in and out. ``held`` are locks to keep until all of it is gone."""

    def __init__(
        self, scratch: Path, line: Sequence[int], *, captured: bool, is_server: bool, held: Sequence[int] = ()
    ) -> None:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._stack = os.open(scratch / STACK_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
        self._is_server = is_server
        if not is_server:
            with suppress(OSError, ValueError):
                os.setpgid(0, 0)  # marks its forks, whose environment others see as it was at start-up
                for number in (signal.SIGTTIN, signal.SIGTTOU):  # a prompt on the terminal must fail, not stop it
                    signal.signal(number, signal.SIG_IGN)
        outputs = [os.dup(1), os.dup(2)] if captured else []
        super().__init__(
            "worker_guardian", [*line, *outputs, *held], own_session=True,
            line=line, outputs=outputs, scratch=str(scratch), is_server=is_server,
        )  # fmt: skip
        for fd in outputs:
            os.close(fd)
        self.keep_stack()
        if not is_server:
            os.register_at_fork(after_in_child=partial(_hang_up, line))

    def keep_stack(self) -> None:
        """Have a crash, or the guardian's probe, leave the Python stack in the scratch folder."""
        faulthandler.enable(self._stack)
        faulthandler.register(PROBE, self._stack)

    def limit(self, seconds: float) -> None:
        """Be killed in ``seconds`` from now. 0 lifts the limit."""
        self._tell(f"limit {seconds}")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """For waiting on the controller, which is not the case's fault."""
        self._tell("pause")
        try:
            yield
        finally:
            self._tell("resume")

    def finish(self) -> None:
        self._tell("finished")
        if self._is_server:
            faulthandler.unregister(PROBE)
            self._messages.close()
            self._leave_family()


def _hang_up(line: Sequence[int]) -> None:
    """A fork that kept the line open would make a worker that has ended look alive."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in line:
        os.dup2(nothing, fd, inheritable=False)
    os.close(nothing)


class MainGuard(_Guard):
    """Makes SIGTERM act like Ctrl-C, and has the guardian end the run if neither gets through."""

    def __init__(self, run_id: str, csv_path: Path | None, appending: bool) -> None:
        reader, self._signals = os.pipe()
        os.set_blocking(self._signals, False)
        super().__init__(
            "main_guardian", [reader], own_session=False,
            signals=reader, run_id=run_id, csv_path=csv_path and str(csv_path), appending=appending,
        )  # fmt: skip
        os.close(reader)
        self.terminated = False
        self._before: dict[int, Any] = {PROBE: signal.signal(PROBE, lambda *_: self._tell("alive"))}
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._before[signal.SIGTERM] = signal.signal(signal.SIGTERM, self._on_sigterm)
        self._relayed = [number for number in _STOP_SIGNALS if callable(signal.getsignal(number))]
        for number in self._relayed:
            # faulthandler's handler is native, so it reaches the guardian while the GIL is held.
            faulthandler.register(number, self._signals, chain=True)
        self._mask = threading.local()
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._in_fork)

    @staticmethod
    def possible() -> bool:
        return threading.current_thread() is threading.main_thread()

    def stopping(self) -> None:
        self._tell("stopping")

    def finish(self) -> None:
        self._tell("finished")
        self._restore_handlers()
        self._messages.close()
        os.close(self._signals)
        self._leave_family()

    def _on_sigterm(self, *_: object) -> None:
        self._tell("terminated")
        if not self.terminated:  # a second one must not break into the writing of results
            self.terminated = True
            raise KeyboardInterrupt("SIGTERM")

    def _restore_handlers(self) -> None:
        for number in self._relayed:
            current = signal.getsignal(number)
            faulthandler.unregister(number)
            if current is not None:
                signal.signal(number, current)
        ours = signal.getsignal(signal.SIGTERM) == self._on_sigterm
        for known, handler in self._before.items():
            if known == PROBE or ours:
                signal.signal(known, handler or signal.SIG_DFL)
        self._relayed, self._before = [], {}

    # A fork must die of SIGTERM as it would without us, or `Pool.terminate` hangs. Python drops a signal
    # that comes before the child has its own handlers, so hold it back until then.

    def _block(self) -> None:
        self._mask.before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask.before)

    def _in_fork(self) -> None:
        self._restore_handlers()
        self._unblock()
