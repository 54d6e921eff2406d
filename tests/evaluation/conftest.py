import pytest

from priorsvm._evaluation import baselines


@pytest.fixture
def untuned_baselines(monkeypatch):
    """One candidate for each baseline, since tuning them takes most of a comparison's time."""
    monkeypatch.setattr(baselines, "_GAMMA_FACTORS", (0.2,))
    monkeypatch.setattr(baselines, "_CS", (3,))
    monkeypatch.setattr(baselines, "_MAX_LEAF_NODES", (3,))
    monkeypatch.setattr(baselines, "_MAX_TREES", 15)
