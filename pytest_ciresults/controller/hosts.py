"""The hosts of a run, and calling a function on one of them."""

from __future__ import annotations

import copy
import pickle
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from .. import __version__
from ..compat import execnet
from ..compat.execnet import Channel, Gateway, Group, Spec, connection_errors
from ..devices.survey import Survey, SurveyRequest, survey
from ..protocol.messages import PICKLE_PROTOCOL
from ..util.errors import CiResultsError

if TYPE_CHECKING:
    from .event_queue import EventQueue
    from .state.events import Event

TIME_TO_ANSWER = 60.0  # seconds for a host to connect, or to answer a remote call

T = TypeVar("T")

_AGENT = f"from {__name__} import serve; serve(channel)"


class HostLink:
    """The way to a host.

    On a remote host, our functions run in the *host agent*: one more gateway, which runs no tests
    and so cannot hang in one. A thread for each such host makes the calls in the order in which
    they were submitted, so a host that falls silent holds up nothing but its own calls.

    Attributes:
        agents: One for each way of reaching the host. The first makes the calls.
        holds_locks: Whether the first agent holds device locks, so that no other can replace it.
        fell_silent: Whether the host was lost with its connections open, as when a network splits.
    """

    def __init__(self, facts: Survey, *, is_local: bool = False) -> None:
        self.facts = facts
        self.is_local = is_local
        self.agents: list[Channel] = []
        self.agent_gateways: list[Gateway] = []
        self.holds_locks = False
        self.is_lost = False
        self.fell_silent = False
        self._one_at_a_time = threading.RLock()
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        if not is_local:
            threading.Thread(target=self._make_calls, name="ciresults-host", daemon=True).start()

    @property
    def takes_calls(self) -> bool:
        """False for a bare socket server, which takes one connection at a time, and a lost host."""
        return self.is_local or (bool(self.agents) and not self.is_lost)

    def start_agent_in(self, gateway: Gateway) -> None:
        """A bare socket server can have an agent only beside its worker."""
        if not self.takes_calls:
            self.agents.append(gateway.remote_exec(_AGENT))

    def end_agent_in(self, gateway: Gateway) -> None:
        """It goes with its worker, which is no sign that the host is lost."""
        self.agents = [agent for agent in self.agents if agent.gateway is not gateway]

    def call(self, function: Callable[..., T], *arguments: object) -> T | None:
        """Wait for the result, which the event loop must not. None if the host is lost."""
        if self.is_local:
            with self._one_at_a_time:
                return function(*arguments)
        results: SimpleQueue[Any] = SimpleQueue()
        self._calls.put(lambda: results.put(self._ask_any_agent(function, arguments)))
        return _raise_if_error(results.get())  # type: ignore[no-any-return]

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        """For a call whose result nobody needs."""
        if self.is_local:
            self.call(function, *arguments)
        else:
            self._calls.put(partial(self._ask_any_agent, function, arguments))

    def submit(
        self, queue: EventQueue, call: Callable[[], T], then: Callable[[T | None], Event | None]
    ) -> Event | None:
        """Have the main thread pass the result of ``call`` to ``then``, which may make an event.

        For the local host that happens at once, and the event is returned.
        """
        if self.is_local:
            return then(self.call(call))

        def call_and_post() -> None:
            result = self._ask_any_agent(call, ())
            queue.post(lambda: then(_raise_if_error(result)))

        self._calls.put(call_and_post)
        return None

    def _make_calls(self) -> None:
        while True:
            self._calls.get()()

    def _ask_any_agent(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        while not self.is_lost and (agent := next(iter(self.agents), None)) is not None:
            try:
                return _ask(agent, function, *arguments)
            except Exception as error:  # whatever it is, this thread must go on answering
                if agent in self.agents:  # or else it has gone with its worker
                    self.agents = [other for other in self.agents if other is not agent]
                    self.fell_silent = isinstance(error, agent.TimeoutError)
                    self.is_lost = self.holds_locks or self.fell_silent or not self.agents
        return None


def serve(channel: Channel) -> None:
    """The host agent."""
    for request in channel:
        function, arguments = pickle.loads(request)
        try:
            answer = function(*arguments)
        except CiResultsError as error:
            answer = error
        channel.send(pickle.dumps(answer, PICKLE_PROTOCOL))


def _ask(agent: Channel, function: Callable[..., object], *arguments: object) -> Any:
    agent.send(pickle.dumps((function, arguments), PICKLE_PROTOCOL))
    return pickle.loads(agent.receive(TIME_TO_ANSWER))


def _raise_if_error(answer: Any) -> Any:
    if isinstance(answer, CiResultsError):
        raise answer
    return answer


def _introduce(version: str, request: SurveyRequest) -> Survey:
    if version != __version__:
        raise CiResultsError(
            f"pytest-ciresults is {__version__} there and {version} here; install the same on both"
        )
    return survey(*request)


def connect(group: Group, spec: Spec, is_cancelled: threading.Event | None = None) -> Gateway:
    return execnet.connect(group, spec, TIME_TO_ANSWER, is_cancelled or threading.Event())


def is_remote(spec: Spec) -> bool:
    return bool(spec.via or not spec.popen)


def name_of(spec: Spec) -> str:
    return str(spec.via or spec.ssh or spec.socket or spec.vagrant_ssh or "this host")


def why_unreachable(error: BaseException) -> str:
    if type(error).__name__ == "HostNotFound":
        return "the connection failed"  # its text is only the address, and ssh has told the cause
    text = str(error).strip()
    # execnet's words for this are about its own insides.
    if isinstance(error, EOFError) or text.startswith(("cannot send", "connection already closed")):
        return "the connection closed"
    return getattr(error, "strerror", None) or text.rpartition("\n")[2] or "the connection closed"


def cannot_reach(spec: Spec, error: BaseException) -> str:
    return f"cannot reach {name_of(spec)}: {why_unreachable(error)}; check --tx"


class HostFinder:
    """Finds the host behind each spec. Those that reach the same devices share a host."""

    def __init__(self, group: Group, local: HostLink | None, request: SurveyRequest) -> None:
        self.group = group
        self._request = request
        self._by_route: dict[object, HostLink] = {}
        self._by_machine: dict[object, HostLink] = {}
        self._agent_numbers = count()
        self._one_at_a_time = threading.Lock()
        if local:
            self._by_route[None] = local
            self._by_machine[local.facts.name, local.facts.pool] = local

    def hosts_behind(self, specs: Sequence[Spec]) -> list[HostLink]:
        """One after another, since ssh may ask the user something."""
        for spec in specs:
            if _route_of(spec) in self._by_route:
                continue
            try:
                self.meet(spec)
            except _UnreachableError as error:
                raise CiResultsError(cannot_reach(spec, error)) from error
            except CiResultsError as error:
                raise CiResultsError(f"on {name_of(spec)}: {error}") from error
        return [self._by_route[_route_of(spec)] for spec in specs]

    def meet(self, spec: Spec, name: str = "") -> HostLink:
        """Start the host agent, from any thread. ``name`` takes the place of the host's own."""
        agent_spec = copy.copy(spec)
        agent_spec.id = f"ciresults-agent{next(self._agent_numbers)}"
        agent_spec.chdir = None
        try:
            gateway = connect(self.group, agent_spec)
        except Exception as error:
            raise _UnreachableError(why_unreachable(error)) from error
        agent = gateway.remote_exec(_AGENT)
        facts = self._survey(agent)
        facts = facts._replace(name=name or facts.name)
        with self._one_at_a_time:
            machine = (facts.name, facts.pool)
            if machine not in self._by_machine:
                self._by_machine[machine] = HostLink(facts)
            host = self._by_machine[machine]
            self._by_route[_route_of(spec)] = host
            if not spec.socket:
                host.agents.append(agent)
                host.agent_gateways.append(gateway)
        if spec.socket:  # the server must be free for its worker
            with suppress(*connection_errors()):
                agent.close()
                gateway.exit()
        return host

    def _survey(self, agent: Channel) -> Survey:
        try:
            facts: Survey = _raise_if_error(_ask(agent, _introduce, __version__, self._request))
        except (OSError, EOFError) as error:
            raise _UnreachableError(why_unreachable(error)) from error
        except connection_errors() as error:
            cause = why_unreachable(error)
            raise CiResultsError(f"{cause}; install pytest-ciresults there") from error
        return facts


class _UnreachableError(CiResultsError):
    pass


def _route_of(spec: Spec) -> object:
    if not is_remote(spec):
        return None
    return spec.via, spec.ssh, spec.ssh_config, spec.vagrant_ssh, spec.socket, spec.python
