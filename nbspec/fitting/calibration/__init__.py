"""Calibration: per-feature weights and per-class offsets, learned from a bounded, cross-fitted sample."""
