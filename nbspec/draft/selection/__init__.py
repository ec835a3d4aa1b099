"""Feature selection: decide whether and how each column becomes a feature."""
