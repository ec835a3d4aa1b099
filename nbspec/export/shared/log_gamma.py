"""The Lanczos approximation (g = 7, 9 terms), for runtimes without a log-gamma function.

With t = x + LANCZOS_SHIFT and s = c[0] + Σ c[i] / (x + i):
log(x!) = LOG_SQRT_TWO_PI + (x + 0.5) × log(t) − t + log(s), with a relative error of about 1e-15.
"""

import math

LANCZOS_SHIFT = 7.5
LANCZOS_COEFFICIENTS = (
    0.99999999999980993,
    676.5203681218851,
    -1259.1392167224028,
    771.32342877765313,
    -176.61502916214059,
    12.507343278686905,
    -0.13857109526572012,
    9.9843695780195716e-6,
    1.5056327351493116e-7,
)
LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
