import pytest

from opconform._run.settings import SURROUNDINGS


@pytest.fixture
def in_tmp_path(monkeypatch, tmp_path):
    """Failures are saved under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def loaded_registry():
    from opconform._run.registry import load_registry

    return load_registry()


@pytest.fixture
def pytester(loaded_registry, pytester):
    """It forgets the modules that a test imports, and those that register may load only once."""
    return pytester


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call():
    """These tests plant faults. Their calls of `check` must follow no profile, nor be reported."""
    token = SURROUNDINGS.set(None)
    try:
        return (yield)
    finally:
        SURROUNDINGS.reset(token)
