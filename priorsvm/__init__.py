"""Kernel classifiers that use what experts know: costs, confidences and rules."""

from priorsvm._estimators.any_classifier import PriorClassifier
from priorsvm._estimators.clustering import SupportVectorClustering
from priorsvm._estimators.online import OnlinePriorSVC
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._estimators.svr import PriorSVR
from priorsvm._evaluation.nested import compare
from priorsvm._files.models.archive import load, save
from priorsvm._language.region import Region
from priorsvm._model.model import Model
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import available_schemes, make_scheme

__version__ = "0.1.0"

__all__ = [
    "Model",
    "OnlinePriorSVC",
    "PriorClassifier",
    "PriorSVC",
    "PriorSVCCV",
    "PriorSVR",
    "Region",
    "Scheme",
    "SupportVectorClustering",
    "available_schemes",
    "compare",
    "load",
    "make_scheme",
    "save",
]
