"""Non-public parts of execnet: the descriptors of a connection, and the process behind it."""

from __future__ import annotations

import os
import subprocess
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Callable

from .table import Use, patch, works

Gateway = Any
Spec = Any  # XSpec
Channel = Any
Group = Any

TIME_TO_PREPARE = 60.0
TIME_TO_DISMISS = (
    25.0  # a watchdog gives its worker 10 s to exit, and takes up to 10 s to kill its family
)
TIME_FOR_LAST_WORDS = 1.0  # a stray process may hold a dead worker's connection open for ever

# It runs before xdist has set up sys.path, so it can import nothing of ours. The plugin picks up what it leaves.
_PREPARE = """
import os, pickle, shutil, sys, tempfile

variables, directory, briefing = pickle.loads(channel.receive())
line_to_dispatcher = channel.receive()
scratch = None
while scratch is None:  # a test in another worker may empty the temp folder at this very moment
    os.makedirs(tempfile.gettempdir(), exist_ok=True)
    folder = tempfile.mkdtemp(prefix="ciresults-")
    try:
        os.mkfifo(os.path.join(folder, "tickets"), 0o600)
        flags = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
        opened = [os.open(os.path.join(folder, name), flags, 0o600) for name in ("tickets", "stack", "findings")]
        channel.send(folder)
        scratch = opened if channel.receive() else None
    except FileNotFoundError:
        pass
    finally:
        shutil.rmtree(folder, ignore_errors=True)

io = getattr(channel.gateway, "_io", None)
files = [getattr(io, name, getattr(io, "sock", None)) for name in ("infile", "outfile")]
replaced = {name: os.environ.get(name) for name in variables}
for name, value in variables.items():
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})
os.environ.update(vars(sys).pop("ciresults_set_by_imports", {}))  # in a fork of a template
if directory:
    os.chdir(directory)
sys.ciresults_arrival = briefing, line_to_dispatcher, scratch, [each.fileno() for each in files if each], replaced
"""

# Both ends of a connection run this. A channel that is freed during a write also writes, in the same thread.
_ONE_WRITER = """
import threading

def write_alone(data, write=channel.gateway._io.write, lock=threading.RLock()):
    with lock:
        write(data)

channel.gateway._io.write = write_alone
"""


def send_whole_messages(gateway: Gateway) -> None:
    """execnet writes to a socket with no lock, so one thread's message can land inside another's long one."""
    if gateway.spec.socket and works(Use.WHOLE_MESSAGES):
        channel = gateway.remote_exec(_ONE_WRITER)
        exec(_ONE_WRITER, {"channel": channel})
        channel.waitclose(TIME_TO_PREPARE)


def prepare(
    gateway: Gateway,
    briefing: bytes,
    line: Channel,
    variables: Mapping[str, str | None],
    directory: str | None = None,
    attach: Callable[[str], bool] = lambda folder: True,
) -> None:
    """Set up a new gateway's process before it imports anything of the user's.

    ``attach`` gets the folder of the process's scratch files, which is removed when it returns True.
    """
    import pickle

    channel = gateway.remote_exec(_PREPARE)
    channel.send(pickle.dumps((dict(variables), directory, briefing), 4))
    channel.send(line)
    with suppress(EOFError):  # the script has ended
        while True:
            channel.send(attach(channel.receive(TIME_TO_PREPARE)))


def group_of(config: Any) -> Group:
    """xdist's group of gateways, which knows the proxies of ``--px``, or else a new one."""
    from execnet import Group

    manager: Any = getattr(config.pluginmanager.getplugin("dsession"), "nodemanager", None)
    return manager.group if hasattr(manager, "group") else Group(execmodel="main_thread_only")


def connection_errors() -> tuple[type[Exception], ...]:
    from execnet import HostNotFound, RemoteError

    return OSError, EOFError, HostNotFound, RemoteError


def is_from_connection(error: BaseException) -> bool:
    """A user's hook can raise the same kinds of error as a connection does."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return isinstance(error, connection_errors()) and any(
        name.startswith("execnet.") for name in modules
    )


def dismiss(group: Group, gateway: Gateway, then: Callable[[int | None], None]) -> None:
    """Have a gateway's process exit, which xdist does only when the run ends.

    ``then`` is called from a thread, with the exit status if it is known, within TIME_TO_DISMISS.
    """
    status: list[int | None] = [None]

    def end() -> None:
        with suppress(*connection_errors(), ValueError):
            gateway.exit()
            if works(Use.WATCHDOGS):
                # The group would wait for it again at the end of the run, with no limit if its host is lost.
                group._gateways_to_join.remove(gateway)
                if gateway.spec.socket or gateway.spec.via:
                    gateway.join()  # the process is not our child, so the connection's end is the only sign
                code = gateway._io.wait()
                status[0] = (
                    None if code and gateway.spec.ssh else code
                )  # ssh's own status says nothing of a signal
                gateway.join(TIME_FOR_LAST_WORDS)

    def end_in_time() -> None:
        ending = threading.Thread(target=end, name="ciresults-dismissal", daemon=True)
        ending.start()
        ending.join(TIME_TO_DISMISS)
        if ending.is_alive() and not gateway.spec.via:
            gateway._io.kill()
        then(status[0])

    threading.Thread(target=end_in_time, name="ciresults-reaper", daemon=True).start()


def workers_inherit(descriptor: int) -> None:
    """execnet closes all others in the processes that it starts."""
    try:
        os.fstat(descriptor)
    except OSError:  # a wrapper has closed it
        return
    if not works(Use.DESCRIPTORS):
        return
    from execnet.gateway_base import Popen2IO
    from execnet.gateway_io import Popen2IOMaster

    def start(io: Any, args: list[str], execmodel: Any) -> None:
        io.popen = subprocess.Popen(
            args, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[descriptor]
        )
        Popen2IO.__init__(io, io.popen.stdin, io.popen.stdout, execmodel)

    patch(Popen2IOMaster, "__init__", start)


def end_despite_lost_hosts(group: Group) -> None:
    """A group raises as it ends a gateway whose proxy is lost, which costs the run its summary."""
    terminate = group.terminate

    def terminate_all(timeout: float | None = None) -> None:
        while group:  # each round takes gateways out of the group before it can fail
            try:
                terminate(timeout)
            except connection_errors():
                group._gateways_to_join.clear()

    if works(Use.LOST_HOSTS):
        patch(group, "terminate", terminate_all)


def break_connection(group: Group, gateway: Gateway) -> None:
    """Make a connection that has fallen silent fail, so that all who wait on it get an error."""
    if not works(Use.WATCHDOGS):
        return
    while gateway.spec.via and gateway.spec.via in group:
        gateway = group[gateway.spec.via]
    with suppress(OSError):
        gateway._io.sock.shutdown(2) if gateway.spec.socket else gateway._io.kill()
