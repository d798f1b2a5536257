"""The dashboard's figures. Each shows in a notebook, and `save` writes it as SVG or HTML."""

from lossd.figures.bars import top_confusions, weights
from lossd.figures.differences import differences
from lossd.figures.distributions import loss_histogram, reliability
from lossd.figures.figure import Figure
from lossd.figures.history import history
from lossd.figures.maps import confusion_matrix, similarity

__all__ = [
    "Figure",
    "confusion_matrix",
    "differences",
    "history",
    "loss_histogram",
    "reliability",
    "similarity",
    "top_confusions",
    "weights",
]
