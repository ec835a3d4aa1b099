"""Types and utilities that every package uses: formatting, atomic writes, parallelism and run records."""
