"""Vectorised tokenisation of Arrow string arrays. It is imported on first use, because it loads pyarrow."""
