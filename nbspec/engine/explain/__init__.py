"""Decomposes each prediction's log odds into contributions, which the public API calls pushes."""
