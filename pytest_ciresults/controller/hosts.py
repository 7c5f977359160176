"""The hosts of a run, and running a function on one of them."""

from __future__ import annotations

import copy
import pickle
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Callable, TypeVar

from .. import __version__
from ..compat.execnet import Channel, Gateway, Group, Spec, connection_errors
from ..devices.survey import Survey, SurveyRequest, survey
from ..protocol.messages import PICKLE_PROTOCOL
from ..util.errors import CiResultsError

PATIENCE = 60.0  # seconds for a host to connect, or to answer

T = TypeVar("T")

_AGENT = f"from {__name__} import serve; serve(channel)"


class HostLink:
    """The way to a host.

    A remote host runs our errands in an agent: one more gateway, which runs no tests and cannot hang in one.
    """

    def __init__(self, facts: Survey, *, is_local: bool = False) -> None:
        self.facts = facts
        self.is_local = is_local
        self.agents: list[Channel] = []
        """One for each way of reaching the host. The first runs the errands."""
        self.agent_gateways: list[Gateway] = []
        self.holds_locks = False
        """The agent holds them, so another cannot take its place."""
        self.sizes: dict[str, int] = {}
        """Of its devices' memory, in a run that shares them."""
        self.is_lost = False
        self.fell_silent = False
        """Whether the host was lost without closing its connections, as when a network splits."""

    @property
    def runs_errands(self) -> bool:
        """False for a bare socket server, which takes one connection at a time, and for a lost host."""
        return self.is_local or (bool(self.agents) and not self.is_lost)

    def start_agent_in(self, gateway: Gateway) -> None:
        """A bare socket server can run errands only beside its worker."""
        if not self.runs_errands:
            self.agents.append(gateway.remote_exec(_AGENT))

    def end_agent_in(self, gateway: Gateway) -> None:
        """It goes with its worker, which is no sign that the host is lost."""
        self.agents = [agent for agent in self.agents if agent.gateway is not gateway]

    def run(self, errand: Callable[..., T], *arguments: object) -> T | None:
        """Call a function of this package on the host. None if the host cannot be reached."""
        if self.is_local:
            return errand(*arguments)
        while self.runs_errands:
            agent = self.agents[0]
            try:
                return _ask(agent, errand, *arguments)
            except connection_errors() as error:
                self.fell_silent = isinstance(error, agent.TimeoutError)
                del self.agents[0]
                self.is_lost = self.holds_locks or self.fell_silent or not self.agents
        return None


def serve(channel: Channel) -> None:
    for request in channel:
        errand, arguments = pickle.loads(request)
        try:
            answer = errand(*arguments)
        except CiResultsError as error:
            answer = error
        channel.send(pickle.dumps(answer, PICKLE_PROTOCOL))


def _ask(agent: Channel, errand: Callable[..., T], *arguments: object) -> T:
    agent.send(pickle.dumps((errand, arguments), PICKLE_PROTOCOL))
    answer: T = pickle.loads(agent.receive(PATIENCE))
    if isinstance(answer, CiResultsError):
        raise answer
    return answer


def _introduce(version: str, request: SurveyRequest) -> Survey:
    if version != __version__:
        raise CiResultsError(
            f"pytest-ciresults is {__version__} there and {version} here; install the same on both"
        )
    return survey(*request)


def is_remote(spec: Spec) -> bool:
    return bool(spec.via or not spec.popen)


def name_of(spec: Spec) -> str:
    return str(spec.via or spec.ssh or spec.socket or spec.vagrant_ssh or "this host")


def connect(group: Group, spec: Spec, then: Callable[[Any], None]) -> None:
    """Make a gateway without holding up the caller. ``then`` gets it or an error, from a thread, within PATIENCE."""
    outcome: list[Any] = []

    def make() -> None:
        try:
            outcome.append(group.makegateway(spec))
        except Exception as error:
            outcome.append(error)

    def make_in_time() -> None:
        making = threading.Thread(target=make, name="ciresults-connection", daemon=True)
        making.start()
        making.join(PATIENCE)
        then(outcome[0] if outcome else TimeoutError(f"no answer in {PATIENCE:g} s"))

    threading.Thread(target=make_in_time, name="ciresults-starter", daemon=True).start()


def why_unreachable(error: BaseException) -> str:
    if (
        type(error).__name__ == "HostNotFound"
    ):  # its text is only the address, and ssh has printed the cause
        return "the connection failed"
    # execnet's words for this are about its own insides.
    if isinstance(error, EOFError) or str(error).startswith(
        ("cannot send", "connection already closed")
    ):
        return "the connection closed"
    return (
        getattr(error, "strerror", None)
        or str(error).strip().rpartition("\n")[2]
        or "the connection closed"
    )


def cannot_reach(spec: Spec, error: BaseException) -> str:
    return f"cannot reach {name_of(spec)}: {why_unreachable(error)}; check --tx"


class Hosts:
    """Finds the host behind each ``--tx``. Those that reach the same devices of one machine share a host."""

    def __init__(self, local: HostLink | None, request: SurveyRequest) -> None:
        self._request = request
        self._by_route: dict[object, HostLink] = {}
        self._by_machine: dict[object, HostLink] = {}
        if local:
            self._by_route[None] = self._by_machine[local.facts.name, local.facts.pool] = local

    def behind(self, spec: Spec, group: Group) -> HostLink:
        way = (spec.via, spec.ssh, spec.ssh_config, spec.vagrant_ssh, spec.socket, spec.python)
        route = way if is_remote(spec) else None
        if route not in self._by_route:
            self._by_route[route] = self._meet(spec, group)
        return self._by_route[route]

    def _meet(self, spec: Spec, group: Group) -> HostLink:
        agent_spec, name = copy.copy(spec), name_of(spec)
        agent_spec.id, agent_spec.chdir = f"ciresults-agent{len(self._by_route)}", None
        outcome: SimpleQueue[Any] = SimpleQueue()
        connect(group, agent_spec, outcome.put)
        if isinstance(gateway := outcome.get(), Exception):
            raise CiResultsError(cannot_reach(spec, gateway)) from gateway
        agent = gateway.remote_exec(_AGENT)
        try:
            facts = _ask(agent, _introduce, __version__, self._request)
        except CiResultsError as error:
            raise CiResultsError(f"on {name}: {error}") from error
        except (OSError, EOFError) as error:
            raise CiResultsError(cannot_reach(spec, error)) from error
        except connection_errors() as error:
            raise CiResultsError(
                f"on {name}: {why_unreachable(error)}; install pytest-ciresults there"
            ) from error
        host = self._by_machine.setdefault((facts.name, facts.pool), HostLink(facts))
        if spec.socket:  # the server must be free for its worker
            with suppress(*connection_errors()):
                agent.close()
                gateway.exit()
        else:
            host.agents.append(agent)
            host.agent_gateways.append(gateway)
        return host
