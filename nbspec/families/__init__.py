"""Distribution families: each computes statistics, estimates parameters, and lowers them for the engine."""

from typing import Any

from nbspec.families.bernoulli import Bernoulli
from nbspec.families.categorical import Categorical
from nbspec.families.family import Family
from nbspec.families.gaussian import Gaussian
from nbspec.families.lognormal import Lognormal
from nbspec.families.multinomial import Multinomial
from nbspec.families.pair import Pair
from nbspec.families.poisson import Poisson

FAMILIES: dict[str, Family[Any]] = {
    family.name: family
    for family in (Gaussian(), Lognormal(), Poisson(), Categorical(), Bernoulli(), Multinomial(), Pair())
}
