"""Drift of unlabelled data from the training distribution that a spec records."""

from nbspec.review.drift.monitor import measure_drift
from nbspec.review.drift.result import DriftReport

__all__ = ["DriftReport", "measure_drift"]
