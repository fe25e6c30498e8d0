"""Do one command's work through its Python function, from a DataFrame: `functions COMMAND --name=value ...`."""

import sys

import pandas as pd

import tulse_jax
from launch import command, groups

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
    values = command.parse(sys.argv[2:], groups.ALL_GROUPS)
    files = command.take(values, groups.Applying)
    CALLS[sys.argv[1]](pd.read_csv(files.input), files.workdir, **values)  # type: ignore[operator]
