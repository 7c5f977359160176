"""Non-public parts of execnet: the descriptors of a connection, and the process behind it."""

from __future__ import annotations

import os
import socket
import subprocess
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import IO, Any, Callable

from ..util.clock import now
from .table import patch

Gateway = Any
Spec = Any  # XSpec
Channel = Any
Group = Any

TIME_TO_PREPARE = 60.0
TRIES_TO_ATTACH = 20
# A watchdog gives its worker 10 s to exit, and takes up to 10 s to kill its process tree.
TIME_TO_DISMISS = 25.0
# A stray process may hold a dead worker's connection open for ever.
TIME_TO_DRAIN = 1.0
POLL_SECONDS = 0.1

# This runs before xdist has set up sys.path, so it can import nothing of ours. The plugin picks up
# what it leaves in the `sys` module.
_PREPARE = """
import os, pickle, shutil, sys, tempfile

variables, directory, worker_config, tries = pickle.loads(channel.receive())
line_to_controller = channel.receive()
scratch = None
while scratch is None:  # a test in another worker may empty the temp folder at this very moment
    os.makedirs(tempfile.gettempdir(), exist_ok=True)
    folder = tempfile.mkdtemp(prefix="ciresults-")
    try:
        os.mkfifo(os.path.join(folder, "tickets"), 0o600)
        flags = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
        names = ("tickets", "stack", "findings")
        opened = [os.open(os.path.join(folder, name), flags, 0o600) for name in names]
        channel.send(folder)
        tries -= 1
        if channel.receive() or not tries:  # a private temp folder is never seen from outside
            scratch = opened
    except FileNotFoundError:
        pass
    finally:
        shutil.rmtree(folder, ignore_errors=True)

io = getattr(channel.gateway, "_io", None)
files = [getattr(io, name, getattr(io, "sock", None)) for name in ("infile", "outfile")]
replaced = {name: os.environ.get(name) for name in variables}
for name, value in variables.items():
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
if hasattr(sys, "ciresults_preloaded"):  # it is a fork
    sys.ciresults_preloaded.expect(variables)
if directory:
    os.chdir(directory)
connection = [file.fileno() for file in files if file]
sys.ciresults_arrival = worker_config, line_to_controller, scratch, connection, replaced
"""

# Both ends of a connection run this. The lock is reentrant, as a channel that is freed during a
# write also writes, in the same thread.
_ONE_WRITER = """
import threading

def write_alone(data, write=channel.gateway._io.write, lock=threading.RLock()):
    with lock:
        write(data)

channel.gateway._io.write = write_alone
"""


def send_whole_messages(gateway: Gateway) -> None:
    """execnet writes to a socket with no lock, so one thread's message can land in another's."""
    if gateway.spec.socket:
        channel = gateway.remote_exec(_ONE_WRITER)
        exec(_ONE_WRITER, {"channel": channel})
        channel.waitclose(TIME_TO_PREPARE)


def prepare(
    gateway: Gateway,
    worker_config: bytes,
    line: Channel,
    variables: Mapping[str, str | None],
    directory: str | None = None,
    attach: Callable[[str], bool] = lambda folder: True,
) -> None:
    """Set up a new gateway's process before it imports anything of the user's.

    ``attach`` gets the folder of the process's scratch files, and returns whether it has opened
    them. The folder is then removed. After False, it is offered another.
    """
    import pickle

    channel = gateway.remote_exec(_PREPARE)
    channel.send(pickle.dumps((dict(variables), directory, worker_config, TRIES_TO_ATTACH), 4))
    channel.send(line)
    with suppress(EOFError):  # the script has ended
        while True:
            channel.send(attach(channel.receive(TIME_TO_PREPARE)))


def group_of(config: Any) -> Group:
    """xdist's group of gateways, which knows the proxies of ``--px``, or else a new one."""
    from execnet import Group

    manager: Any = getattr(config.pluginmanager.getplugin("dsession"), "nodemanager", None)
    return manager.group if hasattr(manager, "group") else Group(execmodel="main_thread_only")


def local_spec() -> Spec:
    from execnet import XSpec

    return XSpec("popen")


def spec_behind(proxy: str | None) -> Spec:
    """For a process that the gateway with this id starts, or that we start for None."""
    from execnet import XSpec

    spec = "execmodel=main_thread_only//popen"
    return XSpec(spec if proxy is None else f"{spec}//via={proxy}")


def worker_spec(group: Group, proxy: str | None) -> Spec:
    """As xdist's own specs are when its hooks get them."""
    spec = spec_behind(proxy)
    group.allocate_id(spec)
    return spec


def first_program() -> str:
    """What ``python -c`` must run in a process that is to become a gateway."""
    from execnet.gateway_io import popen_bootstrapline

    return popen_bootstrapline


def proxy_through(
    process: subprocess.Popen[bytes], output: IO[bytes], group: Group, name: str
) -> Gateway:
    """Make a gateway of a process that runs ``first_program``, as execnet does of its own."""
    from execnet import XSpec
    from execnet.gateway_base import Popen2IO
    from execnet.gateway_bootstrap import bootstrap
    from execnet.gateway_io import Popen2IOMaster

    io = Popen2IOMaster.__new__(Popen2IOMaster)
    io.popen = process
    Popen2IO.__init__(io, process.stdin, output, group.execmodel)
    # With `python`, execnet sends its own source. With `thread`, the proxy serves many gateways.
    gateway = bootstrap(io, XSpec(f"popen//python=python//execmodel=thread//id={name}"))
    group._register(gateway)
    return gateway


def connection_errors() -> tuple[type[Exception], ...]:
    from execnet import HostNotFound, RemoteError

    return OSError, EOFError, HostNotFound, RemoteError


def is_from_connection(error: BaseException) -> bool:
    """A user's hook can raise the same kinds of error as a connection does."""
    if not isinstance(error, connection_errors()):
        return False
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__", "").startswith("execnet.") for frame in frames)


def connect(group: Group, spec: Spec, timeout: float, is_cancelled: threading.Event) -> Gateway:
    """Make a gateway, for which execnet would wait for ever. Raises TimeoutError, among others.

    A process that hangs in Python's own start-up has no watchdog yet, so it is killed from here.
    """
    outcomes: SimpleQueue[Any] = SimpleQueue()

    def make() -> None:
        try:
            outcomes.put(group.makegateway(spec))
        except Exception as error:
            outcomes.put(error)

    processes = _processes_by_thread()
    making = threading.Thread(target=make, name="ciresults-connection", daemon=True)
    processes[making] = None
    making.start()
    limit = now() + timeout
    try:
        while True:
            with suppress(Empty):
                outcome = outcomes.get(timeout=POLL_SECONDS)
                break
            # Without a process to kill, only the end of the wait can tell that none will be left.
            if now() > limit or (is_cancelled.is_set() and processes[making]):
                _kill_with_children(processes[making])
                raise TimeoutError(f"no answer in {timeout:g} s")
    finally:
        del processes[making]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@cache
def _processes_by_thread() -> dict[threading.Thread, subprocess.Popen[bytes] | None]:
    """execnet shows a gateway's process only once it has answered. This gets it at its start."""
    from execnet import gateway_io

    processes: dict[threading.Thread, subprocess.Popen[bytes] | None] = {}
    create_io = gateway_io.create_io

    def create_and_note(*arguments: Any, **keywords: Any) -> Any:
        io = create_io(*arguments, **keywords)
        if threading.current_thread() in processes:
            processes[threading.current_thread()] = io.popen
        return io

    patch(gateway_io, "create_io", create_and_note)
    return processes


def _kill_with_children(process: subprocess.Popen[bytes] | None) -> None:
    """``python=`` may name a wrapper, whose child is the one that hangs."""
    import psutil

    if process is None or process.poll() is not None:
        return
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    process.kill()


def dismiss(group: Group, gateway: Gateway) -> int | None:
    """Have a gateway's process exit, which xdist does only when the run ends.

    Returns within TIME_TO_DISMISS, with the exit status if it is known.
    """
    statuses: list[int | None] = []

    def end() -> None:
        with suppress(*connection_errors(), ValueError):
            gateway.exit()
            # The group would wait for it again when the run ends, and for ever if its host is lost.
            group._gateways_to_join.remove(gateway)
            if gateway.spec.socket or gateway.spec.via:
                gateway.join()  # it is not our child, so the connection's end is the only sign
            status = gateway._io.wait()
            if not (status and gateway.spec.ssh):  # ssh's own status says nothing of a signal
                statuses.append(status)
            gateway.join(TIME_TO_DRAIN)

    ending = threading.Thread(target=end, name="ciresults-dismissal", daemon=True)
    ending.start()
    ending.join(TIME_TO_DISMISS)
    if ending.is_alive() and not gateway.spec.via:
        gateway._io.kill()
    return statuses[0] if statuses else None


def workers_inherit(descriptor: int) -> None:
    """execnet closes all others in the processes that it starts."""
    try:
        os.fstat(descriptor)
    except OSError:  # a wrapper has closed it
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

    patch(group, "terminate", terminate_all)


def break_connection(group: Group, gateway: Gateway) -> None:
    """Make a connection that has fallen silent fail, so that all who wait on it get an error."""
    while gateway.spec.via and gateway.spec.via in group:
        gateway = group[gateway.spec.via]
    with suppress(OSError):
        if gateway.spec.socket:
            gateway._io.sock.shutdown(socket.SHUT_RDWR)
        else:
            gateway._io.kill()
