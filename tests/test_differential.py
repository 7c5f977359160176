"""On made-up suites, every case has the verdict that plain pytest gives it.

The soak test tries many more seeds.
"""

import pytest

from tests.differential import compare_with_plain_pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(3))
def test_the_same_cases_with_the_same_verdicts_on_a_first_and_a_second_run(project, seed):
    compare_with_plain_pytest(project, seed)
