"""Spec text: parsing YAML and JSON with source positions, schema validation, and write-back."""
