"""Under any order of crashes, steals, retries and deadlines, no result is lost or made up.

``World`` holds the rules: each selected test ends with exactly one row or the run is red, a green
run has no failing row, no device is booked twice, and the run ends.
"""

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from pytest_ciresults.controller.state import events
from pytest_ciresults.controller.state.setup import Standalone
from pytest_ciresults.util.amounts import amount
from tests.controller.state.fake_workers import KILLED, SEGFAULT, Case
from tests.controller.state.world import LeftLoopError, World

WORDS = st.sampled_from(
    [
        *["pass"] * 6,
        *["fail", "crash", "timeout", "skip", "xfail", "no such device"],
        *["pass, then crash", "fail, then broken shared fixture"],
    ]
)
JOBS = st.sampled_from(
    [
        *[{}] * 4,
        {"devices": 2},
        {"devices": 4, "may_span_hosts": True},
        {"is_isolated": True},
        {"group": "a"},
        {"group": "a", "is_isolated": True},
        {"memory": amount("2GiB")},
    ]
)
TRAITS = st.fixed_dictionaries(
    {
        "does": st.lists(WORDS, min_size=1, max_size=3),
        "seconds": st.sampled_from([0.0, 0.0, 0.1, 0.5]),
        "retries": st.sampled_from([0, 0, 1, 2]),
        "quarantined": st.sampled_from([False] * 5 + [True]),
        "job": JOBS,
        "ranks": st.booleans(),
        "exists_on": st.sampled_from([*["any"] * 6, "one", "several"]),
    }
)
OPTIONS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "devices": st.integers(2, 3),
        "hosts": st.integers(1, 3),
        "share": st.sampled_from([1, 1, 2]),
        "hides_devices": st.booleans(),
        "uses_locks": st.booleans(),
        "restarts_on_failure": st.sampled_from([False, False, True]),
        "deadline": st.sampled_from([None, None, 0.4, 2.0]),
        "standalone": st.sampled_from([None, None, Standalone(collectors=2)]),
        "maxfail": st.sampled_from([0, 0, 0, 1]),
    }
)
EXISTS = {
    "any": lambda devices: True,
    "one": lambda devices: devices == 1,
    "several": lambda devices: devices > 1,
}


def case_from(number, hides_devices, exists_on, ranks, **traits):
    exists = EXISTS[exists_on if hides_devices else "any"]
    has_ranks = (ranks and "devices" in traits["job"]) or "may_span_hosts" in traits["job"]
    file = f"test_{number // 3}.py"
    return Case(f"test_{number}", file=file, exists=exists, ranks=has_ranks, **traits)


def is_running(machine):
    return not (machine.has_left_loop or machine.world.is_over)


class AnyOrder(RuleBasedStateMachine):
    world = None
    has_left_loop = False

    @initialize(
        suite=st.lists(TRAITS, min_size=1, max_size=12), options=OPTIONS, reruns=st.booleans()
    )
    def begin(self, suite, options, reruns):
        hides = options["hides_devices"]
        cases = [case_from(number, hides, **traits) for number, traits in enumerate(suite)]
        self.world = World(*cases, **options)
        reran = set()
        self.world.wants_rerun = lambda nodeid: (
            reruns and not (nodeid in reran or reran.add(nodeid))
        )

    def _do(self, step):
        try:
            step()
        except LeftLoopError:
            self.has_left_loop = True

    @rule(steps=st.integers(1, 60))
    def go_on(self, steps):
        for _ in range(steps):
            if is_running(self):
                self._do(self.world.step)

    @precondition(lambda self: is_running(self) and self.world.alive)
    @rule(which=st.integers(0, 20), how=st.sampled_from([KILLED, SEGFAULT]))
    def kill_a_worker(self, which, how):
        alive = self.world.alive
        alive[which % len(alive)].end(how)

    @precondition(is_running)
    @rule(seconds=st.sampled_from([0.1, 1.5, 40.0]))
    def fall_behind(self, seconds):
        self._do(lambda: self.world.wait(seconds))

    @precondition(is_running)
    @rule(is_silent=st.booleans())
    def split_or_mend_the_network(self, is_silent):
        self.world.silent_hosts = {0} if is_silent else set()

    @precondition(lambda self: is_running(self) and len(self.world.state.setup.hosts) > 1)
    @rule()
    def lose_a_host(self):
        if not self.world.lost_hosts:
            self._do(lambda: self.world.lose_host(1))

    @precondition(is_running)
    @rule(device=st.sampled_from("01"))
    def break_a_device(self, device):
        self.world.complaint_about = lambda name: "is unhealthy" if name == device else None

    @precondition(is_running)
    @rule(actions=st.integers(0, 400))
    def press_ctrl_c_later(self, actions):
        self.world.actions_until_interrupt = actions

    @precondition(lambda self: is_running(self) and self.world.rows)
    @rule()
    def have_a_plugin_stop_the_run(self):
        self._do(lambda: self.world.handle(events.StopRequested("a plugin has had enough")))

    def teardown(self):
        if self.world is None:
            return
        self.world.silent_hosts.clear()
        if self.has_left_loop:
            self.world.close()
        else:
            self.world.run()


TestAnyOrder = AnyOrder.TestCase
# To shrink a failure would take minutes, and its seed shows it again as it is.
TestAnyOrder.settings = settings(max_examples=300, stateful_step_count=10, phases=[Phase.generate])
