"""Protecting data, and auditing it.

`release` writes a protected copy by `mechanisms` or `dummy_sets`. `audit` splits the trips (`data.holdout`), trains
linkers on them (`attack`), has a given release or each of the `trials` judged (`judging`), and gives figures (`risk`).
"""
