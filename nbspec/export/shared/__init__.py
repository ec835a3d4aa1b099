"""Lowering and support checks that the export formats share."""
