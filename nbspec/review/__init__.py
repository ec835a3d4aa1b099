"""Model review: validation, evaluation, comparison and reports."""
