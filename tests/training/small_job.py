"""`launch.train` with small shards and frequent votes, so that a tiny run has many moments to be killed at.

With DIE_AT=function:n:signal, the process sends itself that signal after the n-th call of that function.
With SCORE_DRIFT=x, this host's validation score gains x more in each epoch.
With IN_BACKGROUND set, checkpoints are written as on an accelerator.
With WITHOUT=a,b, it fails if it has imported one of those modules.
"""

import dataclasses
import itertools
import os
import sys
import time

from loopback import keep_to_loopback

from launch import train
from tulse_jax.core import lease, storage
from tulse_jax.data import shards
from tulse_jax.training import checkpoints, hosts, loop, step, stopping

shards.SHARD_TRAJECTORIES = 150
shards.ROW_GROUP_TRAJECTORIES = 16
stopping.STEPS_BETWEEN_VOTES = 3
lease.HEARTBEAT_SECONDS = 0.2
hosts.ROLL_CALL_SECONDS = 0.1
keep_to_loopback(setattr)


def fatal(function, count, signal):
    calls = itertools.count(1)

    def call(*arguments):
        result = function(*arguments)
        if next(calls) == count:
            time.sleep(float(os.environ.get("DIE_AFTER", 0)))
            os.kill(os.getpid(), signal)
        return result

    return call


def drifting(start, drift):
    epochs = itertools.count()

    def call(self, task, *arguments):
        def evaluate(variables):
            return task.evaluate(variables) + drift * next(epochs)

        start(self, dataclasses.replace(task, evaluate=evaluate), *arguments)

    return call


if "SCORE_DRIFT" in os.environ:
    loop.Training.__init__ = drifting(loop.Training.__init__, float(os.environ["SCORE_DRIFT"]))
if "DIE_AT" in os.environ:
    moment, count, signal = os.environ["DIE_AT"].split(":")
    owner = {"run": step.Stepper, "save": checkpoints.Checkpoints, "publish": storage}[moment]
    setattr(owner, moment, fatal(getattr(owner, moment), int(count), int(signal)))
if "IN_BACKGROUND" in os.environ:
    checkpoints._writes_in_background = lambda: True
train.main()
imported = sys.modules.keys() & os.environ.get("WITHOUT", "").split(",")
assert not imported, f"It imported {imported}."
