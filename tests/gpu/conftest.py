import pytest


@pytest.fixture(autouse=True)
def _needs_a_gpu(pytestconfig):
    if not pytestconfig.getoption("gpu"):
        pytest.skip("it needs --gpu=real or --gpu=emulated")


@pytest.fixture
def driver(pytestconfig):
    """The emulated driver, with its counts at zero."""
    if pytestconfig.emulated_driver is None:
        pytest.skip("only the emulated driver counts its calls")
    pytestconfig.emulated_driver.calls.clear()
    pytestconfig.emulated_driver.downloaded_bytes = 0
    return pytestconfig.emulated_driver
