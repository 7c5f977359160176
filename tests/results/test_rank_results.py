"""Whose result is the case's, where several ranks have run it."""

import itertools

import pytest

from pytest_ciresults.results.rank_results import RankResult, leading_rank, name_ranks

ECHO = "RuntimeError: Connection closed by peer"
LEADERS_FIRST = [
    RankResult(11, "crash", failed_at=5.0),
    RankResult(10, "fail", "assert 0", failed_at=6.0),
    RankResult(9, "timeout"),
    RankResult(8, "fail", ECHO, failed_at=2.0),
    RankResult(7, "error", ECHO, failed_at=3.0),
    RankResult(6, "interrupted", failed_at=0.0),
    RankResult(5, "interrupted", ECHO, failed_at=1.0),
    RankResult(4, "pass", is_flaky=True),
    RankResult(3, "xfail"),
    RankResult(2, "xpass"),
    RankResult(1, "pass"),
    RankResult(0, "skip"),
]


def test_a_cause_leads_before_its_effects_and_a_skip_comes_last():
    for leader, other in itertools.combinations(LEADERS_FIRST, 2):
        assert leading_rank([leader, other]) == leader.rank
        assert leading_rank([other, leader]) == leader.rank


def test_the_lowest_rank_wins_a_tie():
    assert leading_rank([RankResult(1, "fail", "a", 1.0), RankResult(0, "crash", "b", 1.0)]) == 0
    assert leading_rank([RankResult(1, "pass", "", 1.0), RankResult(0, "pass", "", 2.0)]) == 0


@pytest.mark.parametrize(
    ("ranks", "name"), [([1], "rank 1"), ([1, 0], "ranks 0-1"), ([4, 0, 2, 3], "ranks 0, 2-4")]
)
def test_ranks_are_named_in_spans(ranks, name):
    assert name_ranks(ranks) == name
