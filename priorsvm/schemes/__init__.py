"""Ways to state what an expert knows, and what a new scheme is built from."""

from priorsvm._data.table import Table
from priorsvm._statement.demands import Knowledge, Mesh
from priorsvm._statement.sample import Sample
from priorsvm.schemes._actions import Actions
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._bound import Bounded
from priorsvm.schemes._guarantee import Guarantee
from priorsvm.schemes._invariance import Invariance
from priorsvm.schemes._lin import Lin
from priorsvm.schemes._mangasarian_wild import MangasarianWild
from priorsvm.schemes._monotone import Monotone
from priorsvm.schemes._original import Original
from priorsvm.schemes._rate_limit import RateLimit
from priorsvm.schemes._risk import Risk
from priorsvm.schemes._utility import Utility
from priorsvm.schemes._wu_srihari import WuSrihari

__all__ = [
    "Actions",
    "Bounded",
    "Guarantee",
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
    "Table",
    "Utility",
    "WuSrihari",
]
