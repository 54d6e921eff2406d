"""Score decisions by a scheme's costs, and check a scheme's knowledge against the data."""

from priorsvm._evaluation.audit import Audit, audit
from priorsvm._evaluation.baselines import published_models
from priorsvm._evaluation.comparison import Comparison, check_knowledge
from priorsvm._evaluation.metrics import Evaluation, evaluate
from priorsvm._evaluation.scorers import risk_scorer, utility_scorer

__all__ = [
    "Audit",
    "Comparison",
    "Evaluation",
    "audit",
    "check_knowledge",
    "evaluate",
    "published_models",
    "risk_scorer",
    "utility_scorer",
]
