import pytest

from pytest_ciresults.devices import vendors
from tests.devices.stand_ins import OUTPUTS


@pytest.fixture(autouse=True)
def no_inherited_numbering(monkeypatch):
    for name in (
        "SLURM_JOB_ID",
        "GPU_DEVICE_ORDINAL",
        "ASCEND_DEVICE_ID",
        "ZE_FLAT_DEVICE_HIERARCHY",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def install(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path / "bin"))
    for name, vendor in vendors.VENDORS.items():
        monkeypatch.setitem(vendors.VENDORS, name, vendor._replace(driver_node=None))

    def install(program, output=None, script=None):
        project.install_program(
            program, script or f"cat <<'END'\n{output or OUTPUTS[program]}\nEND"
        )

    return install


@pytest.fixture
def load_driver(install, tmp_path, monkeypatch):
    def load_driver(platform):
        monkeypatch.setitem(
            vendors.VENDORS, platform, vendors.VENDORS[platform]._replace(driver_node=str(tmp_path))
        )

    return load_driver
