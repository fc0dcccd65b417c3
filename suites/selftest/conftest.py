import pytest


@pytest.fixture
def in_tmp_path(monkeypatch, tmp_path):
    """Failures are saved under the current folder."""
    monkeypatch.chdir(tmp_path)
