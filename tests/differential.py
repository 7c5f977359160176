"""Makes up a suite from a seed, and holds our verdicts on it to those of plain pytest."""

import random
from xml.etree import ElementTree

PRELUDE = """
import unittest
def count(): return len(list(filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(","))))
STATE = []
"""
SCOPES = ("session", "package", "module", "class")
DECORATORS = [
    "@pytest.mark.skipif(count() < 2, reason='needs 2')",
    "@pytest.mark.skipif(count() > 1, reason='needs 1')",
    "@pytest.mark.skipif(count() < 9, reason='needs 9')",
    "@pytest.mark.xfail(count() > 1, reason='broken on several')",
    "@unittest.skipUnless(count() > 2, 'needs 3')",
    "@pytest.mark.skipif(count() < 1, reason='needs any')",
    "@pytest.mark.skip",
    "@pytest.mark.xfail",
    "@pytest.mark.xdist_group('db')",
]
BODIES = ["pass"] * 6 + [
    "assert False",
    "pytest.skip('never')",
    "if count() < 2: pytest.skip('needs 2')",
]
BODIES += [
    "pytest.importorskip('not_installed')",
    "if count() < 2: pytest.xfail('needs 2')\nassert False",
]
BODIES += ["if count() == 0: pytest.skip('needs 1')\nassert False"]
WORKERS = [
    "",
    "",
    "-n1",
    "-n0",
    "-n6",
    "--dist=load",
    "--dist=worksteal",
    "--dist=loadfile",
    "--dist=loadscope",
]
# None of these may change a verdict.
OPTIONS = [
    "--ci-timeout=80",
    "--ci-retries=1",
    "--ci-restart-on-failure",
    "--ci-cpu-workers=1",
    "--ci-share=2 --ci-device-memory=8GiB",
    "--ci-preload=json",
    "--ci-lock-devices --ci-lock-dir=locks",
    "--ci-logs=logs",
    "--ci-shard=1/1",
    "--ci-deadline=1h",
]
NEED_WORKERS = ("--ci-timeout", "--ci-restart-on-failure")
# Like most reporters, it knows xdist and keeps a file for each case, in a folder that it empties
# for a new session.
REPORTER = """
def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        shutil.rmtree("reported", ignore_errors=True)
        os.mkdir("reported")
def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" not in os.environ and report.when != "teardown":
        with open(f"reported/{hashlib.sha1(report.nodeid.encode()).hexdigest()}", "a") as file:
            print(report.nodeid, report.when, report.outcome, file=file)
"""


def conftest(chance):
    parts = [PRELUDE, "import hashlib, shutil", REPORTER]
    if chance.random() < 0.5:  # so that cases run before the all-devices collection has ended
        parts.append("def pytest_collection_finish(): time.sleep(0.7 if count() > 1 else 0)")
    for scope in SCOPES:
        for name, params in ((f"{scope}_plain", None), (f"{scope}_varied", ["a", "b"])):
            deed = chance.choice(
                ["pass"] * 8 + ["raise RuntimeError", "if count() < 2: pytest.skip('needs 2')"]
            )
            parts.append(
                f"@pytest.fixture(scope={scope!r}, params={params})\n"
                f"def {name}(request):\n"
                f"    time.sleep({chance.choice([0, 0.03])})\n"
                f"    {deed}\n"
                "    yield"
            )
    return "\n".join(parts)


def case(chance, name, in_class):
    fixtures = [
        f"{chance.choice(SCOPES)}_{chance.choice(['plain', 'plain', 'varied'])}" for _ in range(2)
    ]
    arguments = ["self"] if in_class else []
    arguments += sorted(set(fixtures[: chance.randint(0, 2)]))
    decorator = chance.choice(DECORATORS)
    lines = [decorator] if chance.random() < 0.3 else []
    if chance.random() < 0.15:
        worlds = chance.choice(["[n for n in (1, 2, 4) if n <= max(count(), 1)]", "[count()]"])
        lines.append(f"@pytest.mark.parametrize('world', {worlds})")
        arguments.append("world")
    if chance.random() < 0.15:
        lines.append(
            f"@pytest.mark.ci_needs({chance.choice(['isolate=True', 'devices=0', 'retries=1'])})"
        )
    lines += [
        f"def {name}({', '.join(arguments)}):",
        f"    time.sleep({chance.choice([0, 0, 0.05])})",
    ]
    return [*lines, *body(chance)]


def body(chance):
    return [f"    {line}" for line in chance.choice(BODIES).splitlines()]


def module(chance, number):
    lines = [PRELUDE]
    if chance.random() < 0.2:
        lines.append("if count() < 2: pytest.skip('needs 2', allow_module_level=True)")
    for n in range(chance.randint(1, 4)):
        lines += case(chance, f"test_{n}", in_class=False)
    if chance.random() < 0.5:
        lines.append("class TestGroup:")
        lines += [
            f"    {line}" for n in range(3) for line in case(chance, f"test_{n}", in_class=True)
        ]
    if chance.random() < 0.4:
        lines += [
            "class TestUnit(unittest.TestCase):",
            "    @classmethod",
            "    def setUpClass(cls): cls.ready = True",
        ]
        lines += [
            f"    def test_{n}(self): assert self.ready; time.sleep({0.02 * n})" for n in range(3)
        ]
    # In both pairs, the slower case is right only after the quicker one, in the same process.
    if chance.random() < 0.5:
        lines += ["@pytest.mark.dependency()", "def test_needed():", *body(chance)]
        lines += [
            "@pytest.mark.dependency(depends=['test_needed'])",
            "def test_dependent(): time.sleep(0.1); assert 0",
        ]
    if chance.random() < 0.5:
        first, second = chance.choice(
            [(f"{2 * number}", f"{2 * number + 1}"), ("", "after='test_writes'")]
        )
        lines += [
            f"@pytest.mark.order({second})",
            "def test_reads(): time.sleep(0.1); assert STATE",
        ]
        if first:
            lines.append(f"@pytest.mark.order({first})")
        lines.append("def test_writes(): STATE.append(1)")
    return "\n".join(lines) + "\n"


def verdicts(project):
    """By pytest's own JUnit file, so that our recorder is not the judge of itself."""
    cases = list(ElementTree.parse(project.path / "junit.xml").iter("testcase"))
    found = {
        (each.get("classname"), each.get("name")): [
            (child.tag, child.get("type")) for child in each
        ]
        for each in cases
    }
    assert len(found) == len(cases), "a case ran twice"
    return found


def reported(project):
    return sorted(path.read_text() for path in (project.path / "reported").iterdir())


def random_options(chance):
    workers = chance.choice(WORKERS)
    chosen = [option for option in OPTIONS if chance.random() < 0.2]
    if workers == "-n0":
        chosen = [option for option in chosen if not option.startswith(NEED_WORKERS)]
    return " ".join([workers, *chosen]).split()


def compare_with_plain_pytest(project, seed):
    chance = random.Random(seed)
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1,2"}
    project.plugins = ["pytest_order", "dependency"]
    project.write(
        conftest=conftest(chance),
        **{f"test_m{n}": module(chance, n) for n in range(chance.randint(2, 4))},
    )
    status = project.run("-pno:ciresults", "--junitxml=junit.xml", "-pno:cacheprovider").status
    expected = verdicts(project)
    expected_files = reported(project)
    options = random_options(chance)
    for _ in ("without timings", "with them"):
        project.record("--ci-devices=auto", *options, "--junitxml=junit.xml", status=status)
        assert verdicts(project) == expected, options
        assert reported(project) == expected_files, options
        assert len(project.rows()) == len(expected)
