import pytest
from helpers import SMALL, run_direct
from hypothesis import HealthCheck, settings

from nextclick.components.shop import Shop

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--grpc", metavar="HOST:PORT", help="a server of your own for the conformance suite")
    parser.addoption("--rest", metavar="URL", help="its REST address, such as http://127.0.0.1:8501")


@pytest.fixture(scope="session")
def shop_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.csv"
    Shop(items=300).write(path, clicks=20_000, days=10)
    return path


@pytest.fixture(scope="session")
def pushed(tmp_path_factory, shop_log):
    """A run's folder with the default model in it. Tests that change it work on a copy."""
    out = tmp_path_factory.mktemp("pushed")
    assert run_direct(shop_log, "--out", out, *SMALL) == 0
    return out
