"""Schemes, which state what an expert knows, and what a new one is built from."""

from priorsvm._data.table import Table
from priorsvm.schemes._actions import Actions
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._beliefs import Effect, Score
from priorsvm.schemes._bounds import Bounded, Risk
from priorsvm.schemes._confidence import WuSrihari
from priorsvm.schemes._costs import Lin, Original, Utility
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._invariance import Invariance
from priorsvm.schemes._knowledge import Inequalities, Knowledge, Mesh, Sample
from priorsvm.schemes._monotone import Monotone
from priorsvm.schemes._rate_constraints import Guarantee, RateLimit
from priorsvm.schemes._rules import MangasarianWild

__all__ = [
    "Actions",
    "Bounded",
    "Effect",
    "Guarantee",
    "HypothesisTest",
    "Inequalities",
    "Invariance",
    "Knowledge",
    "Lin",
    "MangasarianWild",
    "Mesh",
    "Monotone",
    "Original",
    "RateLimit",
    "Risk",
    "Sample",
    "Scheme",
    "Score",
    "Table",
    "Utility",
    "WuSrihari",
]
