"""Fitting: streaming accumulation of sufficient statistics, merging of fits, and calibration."""
