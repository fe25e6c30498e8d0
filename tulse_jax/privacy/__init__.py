"""Protecting data, and auditing it.

`release` writes a protected copy by `mechanisms` or `dummy_sets`. `audit` splits the trips (`data.holdout`), has an
`attack.Attacker` link them, turns that into figures (`risk`), and repeats it under each protection (`trials`).
"""
