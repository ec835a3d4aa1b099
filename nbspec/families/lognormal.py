"""Lognormal: a positive number whose logarithm is gaussian."""

from dataclasses import replace

import numpy as np

from nbspec.engine.components import TermComponent
from nbspec.engine.domains import POSITIVE
from nbspec.engine.inputs import Input, NumericInput
from nbspec.engine.transforms import Log
from nbspec.families.distributions import LognormalDistribution
from nbspec.families.feature import Feature
from nbspec.families.gaussian import Gaussian
from nbspec.families.statistics import Parameters


class Lognormal(Gaussian):
    name = "lognormal"
    estimation_group = Gaussian.name
    distribution_type = LognormalDistribution

    def build_input(self, feature: Feature) -> Input:
        return NumericInput(**feature.numeric_arguments, domain=POSITIVE, transforms=(Log(),))

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        """Add the log Jacobian, −log x. The input's value is already log x."""
        return replace(super().build_component(feature, parameters), log_base_measure=np.negative)
