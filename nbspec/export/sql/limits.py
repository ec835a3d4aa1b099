"""Sentinel values and magnitude limits. Some databases abort a query on overflow or underflow."""

UNPARSED_NUMBER = 1e308
"""The sentinel for a cell that is not a number. NULL means missing."""

INFINITE_NUMBER = 1.7e308
"""Represents an infinite cell, which falls in an outer bin. Every other domain excludes it."""

IMPOSSIBLE_SCORE = -1e303
"""The sentinel for −inf, which not every database has. A sum of 100,000 of them does not overflow."""

MIN_POSSIBLE_SCORE = -1e302
"""A class is possible if its score is above this value."""

MAX_MAGNITUDE = 1e140
"""An input that a form multiplies is invalid from this absolute value."""

MIN_MAGNITUDE = 1e-100
"""Below this absolute value, an input contributes the same score as 0."""
