"""Judging a release: `judge.judge` takes raw data and a `published.Published`, and returns the risk.

It learns the protection (`distortion`, `smoothing`), and plays `receipt`, `acquaintance`, `linkage`, `stranger` and
`membership`. Each has plain methods and a trained one (`ranker`), and chooses among them on its own known data.
"""
