"""Makes up a suite from a seed, and holds our verdicts on it to those of plain pytest."""

import random
from xml.etree import ElementTree

PRELUDE = """
import unittest
def count(): return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
STATE = []
"""
SCOPES = ("session", "package", "module", "class")
DECORATORS = [
    "@pytest.mark.skipif(count() < 2, reason='needs 2')",
    "@pytest.mark.skipif(count() > 1, reason='needs 1')",
    "@pytest.mark.skipif(count() < 9, reason='needs 9')",
    "@pytest.mark.xfail(count() > 1, reason='broken on several')",
    "@unittest.skipUnless(count() > 2, 'needs 3')",
    "@pytest.mark.xfail",
    "@pytest.mark.xdist_group('db')",
]
BODIES = ["pass"] * 6 + ["assert False", "pytest.skip('never')", "if count() < 2: pytest.skip('needs 2')"]


def conftest(chance):
    parts = ["def count(): return len(os.environ['CUDA_VISIBLE_DEVICES'].split(','))"]
    for scope in SCOPES:
        for name, params in ((f"{scope}_plain", None), (f"{scope}_varied", ["a", "b"])):
            deed = chance.choice(["pass"] * 8 + ["raise RuntimeError", "if count() < 2: pytest.skip('needs 2')"])
            parts.append(
                f"@pytest.fixture(scope={scope!r}, params={params})\n"
                f"def {name}(request):\n    time.sleep({chance.choice([0, 0.03])})\n    {deed}\n    yield"
            )
    return "\n".join(parts)


def case(chance, name, in_class):
    fixtures = [f"{chance.choice(SCOPES)}_{chance.choice(['plain', 'plain', 'varied'])}" for _ in range(2)]
    arguments = ["self"] * in_class + sorted(set(fixtures[: chance.randint(0, 2)]))
    lines = [chance.choice(DECORATORS)] * (chance.random() < 0.3)
    if chance.random() < 0.15:
        lines.append("@pytest.mark.parametrize('world', [n for n in (1, 2, 4) if n <= count()])")
        arguments.append("world")
    lines += [f"def {name}({', '.join(arguments)}):", f"    time.sleep({chance.choice([0, 0, 0.05])})"]
    return [*lines, f"    {chance.choice(BODIES)}"]


def module(chance, number):
    lines = [PRELUDE]
    if chance.random() < 0.2:
        lines.append("if count() < 2: pytest.skip('needs 2', allow_module_level=True)")
    for n in range(chance.randint(1, 4)):
        lines += case(chance, f"test_{n}", in_class=False)
    if chance.random() < 0.5:
        lines.append("class TestGroup:")
        lines += [f"    {line}" for n in range(3) for line in case(chance, f"test_{n}", in_class=True)]
    if chance.random() < 0.4:
        lines += ["class TestUnit(unittest.TestCase):", "    @classmethod", "    def setUpClass(cls): cls.ready = True"]
        lines += [f"    def test_{n}(self): assert self.ready; time.sleep({0.02 * n})" for n in range(3)]
    # In both pairs, the slower case is right only after the quicker one, in the same process.
    if chance.random() < 0.5:
        lines += ["@pytest.mark.dependency()", f"def test_needed():\n    {chance.choice(BODIES)}"]
        lines += ["@pytest.mark.dependency(depends=['test_needed'])", "def test_dependent(): time.sleep(0.1); assert 0"]
    if chance.random() < 0.5:
        first, second = chance.choice([(f"{2 * number}", f"{2 * number + 1}"), ("", "after='test_writes'")])
        lines += [f"@pytest.mark.order({second})", "def test_reads(): time.sleep(0.1); assert STATE"]
        lines += [f"@pytest.mark.order({first})"] * bool(first) + ["def test_writes(): STATE.append(1)"]
    return "\n".join(lines) + "\n"


def verdicts(project):
    """By pytest's own JUnit file, so that our recorder is not the judge of itself."""
    cases = list(ElementTree.parse(project.path / "junit.xml").iter("testcase"))
    found = {
        (each.get("classname"), each.get("name")): [(child.tag, child.get("type")) for child in each] for each in cases
    }
    assert len(found) == len(cases), "a case ran twice"
    return found


def compare_with_plain_pytest(project, seed):
    chance = random.Random(seed)
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1,2"}
    project.plugins = ["pytest_order", "dependency"]
    project.write(conftest=conftest(chance), **{f"test_m{n}": module(chance, n) for n in range(chance.randint(2, 4))})
    status = project.run("-pno:ciresults", "--junitxml=junit.xml", "-pno:cacheprovider").status
    expected = verdicts(project)
    mode = chance.choice(["-n3", "-n3", "-n1", "--dist=loadfile", "--dist=loadscope"])
    for _ in ("without timings", "with them"):
        project.record("--ci-devices=auto", "--ci-widen", mode, "--junitxml=junit.xml", status=status)
        assert verdicts(project) == expected
        assert len(project.rows()) == len(expected)
