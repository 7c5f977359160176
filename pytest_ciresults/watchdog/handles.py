"""The watched process's side: starting a watchdog or a log writer, and talking to it."""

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
    PROBE,
    PROCESS_TREE_VARIABLE,
    STARTED,
    Alive,
    Enter,
    Exiting,
    Stopping,
    ToWatchdog,
    encode,
)
from ..util.clock import now
from ..util.environment import set_variables
from ..util.errors import CiResultsError
from .tracing import allow_tracing_by

if TYPE_CHECKING:
    from ..protocol.scratch import Scratch

TIME_FOR_WATCHDOG_TO_START = 60.0
TIME_FOR_LOG_WRITER_TO_ANSWER = 30.0

_ARGUMENTS_VARIABLE = "PYTEST_CIRESULTS_ORDERS"
_BOOT = (
    f"import json, os, sys; arguments = json.loads(os.environ['{_ARGUMENTS_VARIABLE}']); "
    "sys.path += arguments.pop('path'); from {module} import main; main(**arguments)"
)


class _Companion:
    """A small process beside this one, and the pipe to it.

    The process calls ``main`` of ``module`` with ``arguments``. It also gets the pipe's far end as
    ``messages``, and a ``pidfd`` of this process. ``files`` are the other descriptors that it
    inherits. Creating a companion does not wait for its Python to start.
    """

    def __init__(
        self,
        module: str,
        arguments: Mapping[str, object],
        *,
        files: Sequence[int],
        own_session: bool,
        variables: Mapping[str, str],
        stderr: int = subprocess.DEVNULL,
    ) -> None:
        reader, writer = os.pipe()
        # The watchdog takes the pipe's closing for our end, so garbage collection must not do it.
        self._messages = io.FileIO(writer, "w", closefd=False)
        pidfd = _own_pidfd()
        handed_over = [reader] if pidfd is None else [reader, pidfd]
        path = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)]
        all_arguments = {**arguments, "messages": reader, "pidfd": pidfd, "path": path}
        environment = {
            **os.environ,
            **variables,
            "PYTHONPATH": "",
            _ARGUMENTS_VARIABLE: json.dumps(all_arguments),
        }
        boot = _BOOT.format(module=f"{__package__}.{module}")
        # The shell leaves at once, so the companion is no child that a test could wait for.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-S", "-c", boot],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=[*handed_over, *files],
            cwd="/",
            start_new_session=own_session,
            check=True,
        )
        for fd in handed_over:
            os.close(fd)

    def tell(self, message: ToWatchdog) -> None:
        with suppress(OSError, ValueError):  # a test may have killed the companion
            data = encode(message)
            while data:  # a signal can cut a long write short
                written = self._messages.write(data)
                data = data[written:]

    def _close(self) -> None:
        with suppress(OSError, ValueError):
            fd = self._messages.fileno()
            self._messages.close()
            os.close(fd)


def _own_pidfd() -> int | None:
    try:
        return os.pidfd_open(os.getpid())
    except (AttributeError, OSError):
        return None  # the watchdog then goes by its pipe closing


def _becomes_readable(fd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


class LogWriter(_Companion):
    """Starts the process of ``log_writer`` for the capture files ``outputs``.

    The log writer is left out of the process-tree kill, so that it can finish the log. It then
    ends by itself.
    """

    def __init__(self, outputs: Sequence[int]) -> None:
        self._answers, answers_writer = os.pipe()
        self._attempt_file, name = tempfile.mkstemp(prefix="ciresults-")
        os.unlink(name)
        super().__init__(
            "log_writer",
            {"answers": answers_writer, "attempt_file": self._attempt_file, "outputs": outputs},
            files=[answers_writer, self._attempt_file, *outputs],
            own_session=True,
            variables={PROCESS_TREE_VARIABLE: ""},
        )
        os.close(answers_writer)

    def set_attempt(self, path: str = "", nodeid: str = "") -> None:
        """Say which attempt runs, and where its log goes. Without arguments, none runs.

        This goes through a file, as waking the log writer would cost as much as an empty test.
        """
        attempt = f"{path}\0{nodeid[:1000]}\0".encode(errors="surrogatepass")
        with suppress(OSError):
            os.pwrite(self._attempt_file, attempt, 0)

    def ask(self, message: ToWatchdog) -> str | None:
        """What has gone wrong with the logs, or "". None if the log writer is gone or stuck."""
        if self._messages.closed:
            return None
        self.tell(message)
        answer = b""
        with suppress(OSError):
            if _becomes_readable(self._answers, TIME_FOR_LOG_WRITER_TO_ANSWER):
                answer = os.read(self._answers, 4096)
        if not answer:
            self._close()
            return None
        return answer.decode(errors="replace").strip()


class _WatchdogHandle(_Companion):
    """Starts a watchdog for this process.

    Every process that is started from here on inherits a token in its environment, by which the
    watchdog finds it. While the watchdog starts, its stderr is the pipe ``_startup``. That pipe
    brings either ``STARTED`` or the reason for a failure.
    """

    def __init__(
        self,
        module: str,
        arguments: Mapping[str, object],
        *,
        files: Sequence[int],
        own_session: bool,
    ) -> None:
        token = os.urandom(8).hex()
        startup_reader, startup_writer = os.pipe()
        self._startup = io.FileIO(startup_reader)
        try:
            super().__init__(
                module,
                {**arguments, "pid": os.getpid(), "token": token},
                files=files,
                own_session=own_session,
                variables={},
                stderr=startup_writer,
            )
        except (OSError, subprocess.CalledProcessError) as error:
            self._close()
            raise _cannot_start(str(error)) from error
        finally:
            os.close(startup_writer)
        tokens = f"{os.environ.get(PROCESS_TREE_VARIABLE, '')} {token}".strip()
        self._remove_token = set_variables({PROCESS_TREE_VARIABLE: tokens})
        os.register_at_fork(after_in_child=self._close)

    def confirm_started(self) -> None:
        """Wait until the watchdog is at work. Raises CiResultsError if it could not start.

        Call it before the first case. The watchdog has usually started by then, so nothing waits.
        """
        if self._startup.closed:
            return
        output = b""
        with self._startup as pipe:
            while STARTED not in output:
                if not _becomes_readable(pipe.fileno(), TIME_FOR_WATCHDOG_TO_START):
                    raise _cannot_start(f"it gave no answer for {TIME_FOR_WATCHDOG_TO_START:g} s")
                chunk = pipe.read(65536)
                if not chunk:
                    last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
                    raise _cannot_start(last_line[:500] or "it ended without a message")
                output += chunk
        allow_tracing_by(int(output.partition(STARTED)[0].rpartition(b"\n")[2]))

    def _close(self) -> None:
        with suppress(OSError):
            self._startup.close()
        super()._close()


def _cannot_start(cause: str) -> CiResultsError:
    return CiResultsError(
        f"the watchdog process could not start, so no time limit would hold: {cause}; "
        f"check that `{sys.executable} -S` runs"
    )


class WorkerWatchdog(_WatchdogHandle):
    """A worker's handle on its watchdog.

    ``line`` holds the descriptors of the worker's connection, in and out. ``held`` are device
    locks, which the watchdog keeps until the worker's whole process tree is gone.
    """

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
        self._stack = scratch.stack
        self._is_rank = is_rank
        if not is_server:
            _start_process_group()
        outputs = [os.dup(1), os.dup(2)] if captured else []
        arguments = {
            "connection": line,
            "outputs": outputs,
            "stack": scratch.stack,
            "findings": scratch.findings,
            "is_server": is_server,
            "is_rank": is_rank,
        }
        files = [*line, *outputs, *held, scratch.stack, scratch.findings]
        super().__init__("of_worker", arguments, files=files, own_session=True)
        for fd in outputs:
            os.close(fd)
        self.keep_stack()
        if not is_server:
            os.register_at_fork(after_in_child=partial(_hang_up, line))

    def keep_stack(self) -> None:
        """Have a crash or a probe leave the Python stack where the watchdog finds it."""
        faulthandler.enable(self._stack)
        # A rank is probed as it is dismissed, and a look at execnet's busy thread could crash it.
        faulthandler.register(PROBE, self._stack, all_threads=not self._is_rank)

    def release(self) -> None:
        """For a process that lives on after its run."""
        self.tell(Enter("finished"))
        faulthandler.unregister(PROBE)
        self._close()
        self._remove_token()


def _start_process_group() -> None:
    """The group marks this process's forks, in whose environment the watchdog sees no token."""
    with suppress(OSError, ValueError):
        os.setpgid(0, 0)
        # The new group is in the terminal's background. A prompt must fail, not stop the process.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)


def _hang_up(connection: Sequence[int]) -> None:
    """A fork that kept the connection open would make a worker that has ended look alive."""
    null_device = os.open(os.devnull, os.O_RDWR)
    for fd in connection:
        os.dup2(null_device, fd, inheritable=False)
    os.close(null_device)


class MainWatchdog(_WatchdogHandle):
    """The main process's handle on its watchdog. It makes SIGTERM and the deadline act like Ctrl-C.

    Python's signal handlers do not run while native code does. So a native handler also tells the
    watchdog of each SIGINT and SIGTERM. The watchdog then probes this process, as it does at the
    deadline, and ends the run if no answer comes.

    Attributes:
        deadline: The owner sets it to None once no case can begin, so that nothing interrupts the
            writing of the run's files.
        terminated: Whether SIGTERM or the deadline has interrupted the run.
        met_deadline: Whether it was the deadline.
        _signals: The pipe through which the native handler wakes the watchdog.
        _faults: The pipe for faulthandler's dump of a crash while Python exits.
        _earlier_handlers: The Python handlers that ours have replaced, by signal.
        _relayed: The signals that have the native handler.
        _forking: For each thread that is forking, its signal mask from before.
    """

    def __init__(
        self, run_id: str, csv_path: Path | None, appending: bool, deadline: float | None
    ) -> None:
        signals_reader, self._signals = os.pipe()
        os.set_blocking(self._signals, False)
        faults_reader, self._faults = os.pipe()
        stderr = os.dup(2)
        arguments = {
            "signals": signals_reader,
            "faults": faults_reader,
            "stderr": stderr,
            "run_id": run_id,
            "csv_path": str(csv_path) if csv_path else None,
            "appending": appending,
            "deadline": deadline,
        }
        files = [signals_reader, faults_reader, stderr]
        super().__init__("of_main", arguments, files=files, own_session=False)
        for fd in files:
            os.close(fd)
        self.deadline = deadline
        self.terminated = False
        self.met_deadline = False
        self._earlier_handlers: dict[int, Any] = {}
        self._earlier_handlers[PROBE] = signal.signal(PROBE, self._on_probe)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._earlier_handlers[signal.SIGTERM] = signal.signal(signal.SIGTERM, self._on_sigterm)
        self._relayed: list[int] = []
        self.relay_signals()
        self._forking = threading.local()
        os.register_at_fork(
            before=self._block_sigterm,
            after_in_parent=self._unblock_sigterm,
            after_in_child=self._in_fork,
        )

    @staticmethod
    def possible() -> bool:
        """Only the main thread can set signal handlers."""
        return threading.current_thread() is threading.main_thread()

    def relay_signals(self) -> None:
        """Tell the watchdog of each SIGINT and SIGTERM.

        Call it again once conftest.py may have set its own handlers.
        """
        self._stop_relaying()
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(signal.getsignal(number)):
                self._relayed.append(number)
                # faulthandler's handler is native, so it runs even while the GIL is held.
                faulthandler.register(number, self._signals, chain=True)

    def finish(self, exiting: Exiting) -> None:
        """The watchdog stays to watch for a crash, or to see that a terminated process exits."""
        self.tell(exiting)
        self._restore_handlers()
        self._remove_token()
        os.close(self._signals)
        self._startup.close()
        if exiting.lines_on_crash:
            faulthandler.enable(self._faults)
        elif not self.terminated:
            os.close(self._faults)
            self._close()

    def _on_probe(self, *_: object) -> None:
        __tracebackhide__ = True
        self.tell(Alive())
        if self.deadline is not None and now() >= self.deadline and not self.terminated:
            self.terminated = True
            self.met_deadline = True
            raise KeyboardInterrupt("the deadline has passed")

    def _on_sigterm(self, *_: object) -> None:
        # pytest then names the line that was interrupted, as it does for Ctrl-C.
        __tracebackhide__ = True
        self.tell(Stopping(terminated=True))
        if not self.terminated:  # a second one must not break into the writing of results
            self.terminated = True
            raise KeyboardInterrupt("SIGTERM")

    def _stop_relaying(self) -> None:
        while self._relayed:
            number = self._relayed.pop()
            # faulthandler puts back the handler that it found, though a newer one may be set.
            current = signal.getsignal(number)
            faulthandler.unregister(number)
            if current is not None:
                signal.signal(number, current)

    def _restore_handlers(self) -> None:
        self._stop_relaying()
        is_sigterm_ours = signal.getsignal(signal.SIGTERM) == self._on_sigterm
        for number, handler in self._earlier_handlers.items():
            if number == PROBE or is_sigterm_ours:
                signal.signal(number, handler or signal.SIG_DFL)
        self._earlier_handlers = {}

    # A fork must die of SIGTERM as it would without us, or `Pool.terminate` hangs. Python drops a
    # signal that comes before the child has its own handlers, so hold it back until then.

    def _block_sigterm(self) -> None:
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock_sigterm(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _in_fork(self) -> None:
        self._restore_handlers()
        self._unblock_sigterm()
