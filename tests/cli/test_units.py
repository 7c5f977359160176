"""A time or a size means the same in every option, marker and argument."""

from types import SimpleNamespace

import pytest

from pytest_ciresults.cli import build_parser
from pytest_ciresults.config.markers import needs_of
from pytest_ciresults.config.settings import OPTIONS

TIME_OPTIONS = [option for option in OPTIONS if option.metavar in ("SECONDS", "TIME")]
SIZE_OPTIONS = [option for option in OPTIONS if option.metavar == "SIZE"]


class Item:
    """Asks for its needs with the marker, or through the hook."""

    def __init__(self, way, keywords):
        self.own_markers = [pytest.mark.ci_needs(**keywords).mark] if way == "marker" else []
        answer = keywords if way == "hook" else None
        self.ihook = SimpleNamespace(pytest_ciresults_needs=lambda item: answer)

    def iter_parents(self):
        return [self]


@pytest.fixture(params=["marker", "hook"])
def needs(request):
    hook = SimpleNamespace(get_hookimpls=lambda: ["an implementation"])
    config = SimpleNamespace(hook=SimpleNamespace(pytest_ciresults_needs=hook))

    def read(**keywords):
        item = Item(request.param, keywords)
        return needs_of(config, [item])[item]

    return read


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("0.5", 0.5), ("600", 600), ("30s", 30), ("10m", 600), ("1h 30min", 5400)],
)
def test_a_time_means_the_same_everywhere(needs, text, seconds):
    assert {option.parse(text) for option in TIME_OPTIONS} == {seconds}
    assert needs(timeout=text).timeout == seconds
    assert needs(timeout=seconds).timeout == seconds
    arguments = build_parser().parse_args(["diff", "a", "b", f"--slower-floor={text}"])
    assert arguments.slower_floor == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5", "1h30", "inf", "nan"])
def test_an_unclear_time_is_refused_everywhere(needs, ciresults, text):
    for option in TIME_OPTIONS:
        with pytest.raises(ValueError, match="a time such as 90m"):
            option.parse(text)
    assert "a time such as '90m'" in needs(timeout=text).mistake
    call = ciresults("diff", "a", "b", f"--slower-floor={text}")
    assert call.status == 2
    assert "a time such as 90m" in call.errors


@pytest.mark.parametrize("value", [True, -1, float("inf"), float("nan"), [5]])
def test_a_timeout_that_is_no_time_is_a_mistake(needs, value):
    assert f"(timeout={value!r}): give seconds" in needs(timeout=value).mistake


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("24GiB", 24 * 2**30),
        ("24Gi", 24 * 2**30),
        ("24g", 24 * 2**30),
        ("24 GB", 24 * 10**9),
        ("1.5MiB", 3 * 2**19),
        ("2097152", 2**21),
    ],
)
def test_a_size_means_the_same_everywhere(needs, text, size):
    assert {option.parse(text) for option in SIZE_OPTIONS} == {(size,)}
    assert needs(memory=text).memory.bytes == size


@pytest.mark.parametrize("text", ["", "24", "6 gigs", "-1GiB"])
def test_an_unclear_size_is_refused_everywhere(needs, text):
    for option in SIZE_OPTIONS:
        with pytest.raises(ValueError, match="give a size"):
            option.parse(text)
    assert "give a size" in needs(memory=text).mistake
