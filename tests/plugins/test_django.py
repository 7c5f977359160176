"""pytest-django puts its transactional cases last, since they empty the tables."""

import pytest

pytestmark = pytest.mark.slow

SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
"""


def test_timings_do_not_put_slow_transactional_cases_first(project, use):
    use("django")
    project.ini("DJANGO_SETTINGS_MODULE = settings")
    project.write(
        settings=SETTINGS,
        test_a="""
        from django.contrib.auth.models import Group

        @pytest.fixture(scope="session")
        def django_db_setup(django_db_setup, django_db_blocker):
            with django_db_blocker.unblock():
                Group.objects.create(name="staff")

        @pytest.mark.django_db(transaction=True)
        @pytest.mark.parametrize("n", range(2))
        def test_commits(n): time.sleep(1)

        @pytest.mark.django_db
        @pytest.mark.parametrize("n", range(6))
        def test_reads(n): time.sleep(0.1); assert Group.objects.exists()
        """,
    )
    for _ in ("without timings", "with them"):
        project.record("--ci-devices=0-1")
        assert list(project.results().values()) == ["pass"] * 8
