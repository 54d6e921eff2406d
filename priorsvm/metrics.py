"""Judge decisions by a scheme's own costs, and a scheme's rules by the data."""

from priorsvm._evaluation.audit import Audit, audit
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.knowledge_check import check_knowledge
from priorsvm._evaluation.metrics import Evaluation, evaluate
from priorsvm._evaluation.published import published_models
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
