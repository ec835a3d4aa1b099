"""Specs in git: reading revisions, the diff and merge drivers, their setup, and the refit check."""
