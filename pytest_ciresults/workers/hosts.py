"""The hosts of a run, and running a function on one of them."""

from __future__ import annotations

import copy
import json
from importlib import import_module
from typing import Any, Callable

from ..devices.survey import Survey, survey
from ..internals import Channel, Gateway, Spec
from ..util.errors import CiResultsError

PATIENCE = 60.0

_AGENT = f"from {__name__} import serve; serve(channel)"


class Host:
    """A remote host runs our errands in an agent: one more gateway, which runs no tests and cannot hang in one."""

    def __init__(self, facts: Survey, agent: Channel | None = None, *, local: bool = False) -> None:
        self.facts = facts
        self.lanes = 0
        self._agent = agent
        self._local = local

    @property
    def reachable(self) -> bool:
        """False for a bare socket server, which takes one connection at a time, and for a lost host."""
        return self._local or self._agent is not None

    def run(self, errand: Callable[..., Any], *arguments: object) -> Any:
        """Call a function of this package there. Arguments and result are JSON. None if it is unreachable."""
        if self._local:
            return errand(*arguments)
        if self._agent is None:
            return None
        try:
            return _ask(self._agent, errand, *arguments)
        except (OSError, EOFError, self._agent.RemoteError):  # execnet's TimeoutError is an OSError
            self._agent = None
            return None


def serve(channel: Channel) -> None:
    for request in channel:
        module, name, arguments = json.loads(request)
        try:
            channel.send(json.dumps({"result": getattr(import_module(module), name)(*arguments)}))
        except CiResultsError as error:
            channel.send(json.dumps({"error": str(error)}))


def _ask(agent: Channel, errand: Callable[..., Any], *arguments: object) -> Any:
    agent.send(json.dumps([errand.__module__, errand.__name__, arguments]))
    answer = json.loads(agent.receive(PATIENCE))
    if "error" in answer:
        raise CiResultsError(answer["error"])
    return answer["result"]


def is_local(spec: Spec) -> bool:
    return bool(spec.popen and not spec.via)


class Hosts:
    """Finds the host behind each ``--tx``. Those that reach the same devices of one machine share a host."""

    def __init__(self, local: Survey | None, request: tuple[object, ...]) -> None:
        self._request = request
        self._by_route: dict[object, Host] = {}
        self._by_machine: dict[object, Host] = {}
        if local:
            self._by_route[None] = self._by_machine[local.name, local.pool] = Host(local, local=True)

    def behind(self, spec: Spec, group: Any) -> Host:
        route = None if is_local(spec) else (spec.via, spec.ssh, spec.vagrant_ssh, spec.python)
        if route not in self._by_route:
            agent_spec = copy.copy(spec)
            agent_spec.id, agent_spec.chdir = f"ciresults-agent{len(self._by_route)}", None
            agent = group.makegateway(agent_spec).remote_exec(_AGENT)
            self._by_route[route] = self._identify(spec, agent, agent)
        return self._by_route[route]

    def behind_server(self, gateway: Gateway) -> Host:
        """A bare socket server can be asked only over its worker's own connection."""
        channel = gateway.remote_exec(_AGENT)
        try:
            return self._identify(gateway.spec, channel, None)
        finally:
            channel.close()

    def _identify(self, spec: Spec, channel: Channel, agent: Channel | None) -> Host:
        name = spec.via or spec.ssh or spec.socket or spec.vagrant_ssh
        try:
            facts = Survey.from_json(_ask(channel, survey, *self._request))
        except CiResultsError as error:
            raise CiResultsError(f"on {name}: {error}") from error
        except (OSError, EOFError, channel.RemoteError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise CiResultsError(f"on {name}: {cause}; install pytest-ciresults for its Python") from error
        return self._by_machine.setdefault((facts.name, facts.pool), Host(facts, agent))
