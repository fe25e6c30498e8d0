"""Do one command's work through its Python function, from a DataFrame: `functions COMMAND --name=value ...`."""

import sys

import pandas as pd

import tulse_jax
from tulse_jax.api import flags

CALLS = {
    "prepare": lambda *arguments, **settings: tulse_jax.prepare(*arguments, **settings),
    "train": lambda data, workdir, **settings: tulse_jax.fit(data, workdir=workdir, **settings),
    "link": lambda data, workdir: tulse_jax.load(workdir).link(data),
    "detect": lambda data, workdir: tulse_jax.load(workdir).detect(data),
    "compare": lambda *arguments, **settings: tulse_jax.compare(*arguments, **settings),
    "protect": lambda data, _, **settings: tulse_jax.protect(data, **settings),
    "audit": lambda *arguments, **settings: tulse_jax.audit(*arguments, **settings),
}

if __name__ == "__main__":
    values, _ = flags.parse(sys.argv[2:])
    data = pd.read_csv(values.pop("input"))
    values.pop("output", None)
    CALLS[sys.argv[1]](data, values.pop("workdir", None), **values)  # type: ignore[operator]
