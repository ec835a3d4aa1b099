"""Adapters between nbspec and other tools, all over the one engine."""
