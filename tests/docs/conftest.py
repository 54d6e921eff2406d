import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory, no open figure, and a style that is restored afterwards."""
    monkeypatch.chdir(tmp_path)
    plt.close("all")
    with plt.rc_context():
        yield
    plt.close("all")
