from importlib.metadata import entry_points

import pytest


@pytest.fixture
def use(project):
    """Have the project's runs load only xdist, us and the plugins with these entry points.

    Skips if one is missing.
    """
    found = entry_points()
    # Python 3.9 has no select().
    group = found.select(group="pytest11") if hasattr(found, "select") else found["pytest11"]
    installed = {each.name for each in group}

    def use(*names):
        if missing := set(names) - installed:
            pytest.skip(f"needs the extra `plugins`, for {', '.join(sorted(missing))}")
        project.plugins = names
        loaded = " ".join(f"-p {name}" for name in ("xdist", "ciresults", *names))
        project.env.update(
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS=f"{loaded} -o ci_platform=cpu"
        )

    use()
    return use
