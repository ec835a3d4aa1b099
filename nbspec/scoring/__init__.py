"""The result table, which the `score` command, `Model.score_table` and Spark share."""
