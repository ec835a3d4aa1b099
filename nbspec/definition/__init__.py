"""The declaration and fitted statistics of a spec, and their compilation to a model."""
