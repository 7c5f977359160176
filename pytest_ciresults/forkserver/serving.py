"""The life of a template: it loads, and then forks a worker for each stub that connects."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import select
import shlex
import signal
import socket
import sys
import traceback
from contextlib import suppress

from ..protocol.forkserver import Order, Ready, Status, Unfit
from ..protocol.messages import PICKLE_PROTOCOL
from ..util.errors import CiResultsError
from . import stub
from .exit_handlers import ExitHandlers
from .inheritance import Inheritance, exit_quickly
from .keeper import LONGEST_MESSAGE
from .loading import fork, load


def main() -> None:
    keeper = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # the null device
    order: Order = pickle.loads(keeper.recv(LONGEST_MESSAGE))
    sys.path[:] = order.path or sys.path

    def tell(status: Status) -> None:
        _die_with(keeper, False)
        keeper.send(pickle.dumps(status, PICKLE_PROTOCOL))
        _die_with(keeper, not isinstance(status, Ready))

    inheritance = Inheritance()
    handlers = ExitHandlers()
    try:
        with inheritance.watching(), handlers.watching():
            read = load(order, tell, handlers)
    except CiResultsError as error:
        tell(Unfit(str(error)))
        os._exit(1)
    server = _Server(keeper)
    gc.freeze()  # or each fork's collections would copy every page
    tell(Ready(shlex.join([sys.executable, "-I", "-S", stub.__file__, server.address]), read))
    if (code := server.serve()) is None:
        handlers.leave_to_forks()
        exit_quickly(0)
    else:
        inheritance.shed()
        exit_quickly(_run(code))


def _die_with(keeper: socket.socket, is_on: bool) -> None:
    """An import may hang in native code. So the kernel is asked to kill us once the keeper's end is closed."""
    fcntl.fcntl(keeper, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(keeper, getattr(fcntl, "F_SETSIG", 10), signal.SIGKILL)
    fcntl.fcntl(keeper, fcntl.F_SETFL, os.O_ASYNC if is_on else 0)


def _run(code: str) -> int:
    """As ``python -c`` would."""
    try:
        exec(code, {"__name__": "__main__"})
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


class _Server:
    """It has one thread, which makes a fork safe at any moment."""

    def __init__(self, keeper: socket.socket) -> None:
        self.address = f"ciresults-{os.urandom(8).hex()}"
        self._keeper = keeper
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"\0{self.address}")
        self._listener.listen(1024)
        self._stubs: dict[int, socket.socket] = {}
        """By the pid of the fork that each waits for."""
        self._killed: set[int] = set()
        self._signals, self._signalled = socket.socketpair()
        self._signalled.setblocking(False)

    def serve(self) -> str | None:
        """Returns in each fork, with the code that it must run, and in the template once the keeper has left."""
        wakeup = signal.set_wakeup_fd(self._signalled.fileno())
        handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        code, is_wanted = None, True
        while code is None and (is_wanted or self._stubs):
            ready = _wait_for(
                self._signals, *self._stubs.values(), *[self._keeper, self._listener] * is_wanted
            )
            for pid in [pid for pid, connection in self._stubs.items() if connection in ready]:
                os.kill(pid, signal.SIGKILL)  # its stub was killed in its place
                self._killed.add(pid)  # a wedged driver may not let it die, so it is not waited for
                self._stubs.pop(pid).close()
            if self._signals in ready:
                self._signals.recv(4096)
                self._pass_on_statuses()
            if self._keeper in ready:
                is_wanted = False
                self._listener.close()
            elif self._listener in ready:
                code = self._fork_for(self._listener.accept()[0])
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, handler)
        for each in (
            self._keeper,
            self._listener,
            self._signals,
            self._signalled,
            *self._stubs.values(),
        ):
            each.close()
        return code

    def _pass_on_statuses(self) -> None:
        self._killed = {pid for pid in self._killed if not os.waitpid(pid, os.WNOHANG)[0]}
        for pid in list(self._stubs):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with suppress(OSError), self._stubs.pop(pid) as connection:
                    connection.send(str(os.waitstatus_to_exitcode(status)).encode())

    def _fork_for(self, connection: socket.socket) -> str | None:
        """Returns the code in the fork. If anything fails, the stub finds the connection closed, and runs Python."""
        streams: list[int] = []
        try:
            if not stub.is_own_user(connection):
                raise PermissionError
            code, streams, *_ = socket.recv_fds(connection, LONGEST_MESSAGE, 3)
            if len(streams) < 3:
                raise ConnectionError
            if pid := fork():
                self._stubs[pid] = connection
                with suppress(OSError):
                    connection.send(str(pid).encode())
                return None
            os.setpgid(0, 0)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            connection.close()
            return code.decode()
        except OSError:
            connection.close()
            return None
        finally:
            for stream in streams:
                os.close(stream)


def _wait_for(*sockets: socket.socket) -> list[socket.socket]:
    poll = select.poll()  # select fails on a descriptor past 1023
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = dict(poll.poll())
    return [each for each in sockets if each.fileno() in ready]
