"""Each trial of an audit beside the best plain attack on the same release, with the same knowledge."""

import tempfile
from typing import Any
from unittest import mock

import pandas as pd

import tulse_jax
from benchmarks import plain_attacks
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import DATA_GROUPS
from tulse_jax.privacy import trials
from tulse_jax.privacy.audit import GPS, kind_of
from tulse_jax.privacy.judging import smoothing
from tulse_jax.privacy.settings import AuditSettings, Protection


def _measures(protection: Protection, judged: tuple, row: dict[str, Any]) -> list[dict[str, Any]]:
    raw, published, linkers, *_ = judged
    timezone = linkers.attacker.context.timezone
    is_gps = kind_of(raw) is GPS
    by_receipt = plain_attacks.receipt_by_time(raw, published, protection, timezone)
    found = [("exposed", row["exposed"]["share"], "join on time", by_receipt)]
    attackers = [("", linkers.same_period[0], {unit: row[unit]["share"] for unit in ("single", "pooled")})]
    if linkers.past:
        attackers.append(("past ", linkers.past, row["past_only"]))
    for prefix, trained, ours in attackers:
        by_method = plain_attacks.linking(raw, published, trained.holdout, protection, timezone, is_gps)
        found += [
            (prefix + unit, ours[unit], method, share)
            for method, shares in by_method.items()
            for unit, share in shares.items()
        ]
    if is_gps and protection.mechanism == "noise":
        errors_meters = plain_attacks.track_error_meters(raw, published, smoothing.denoised(raw, published))
        ours, plain = (1 - each / row["meters_moved"] for each in errors_meters)
        found.append(("noise undone", ours, "rolling mean", plain))
    return [dict(zip(("measure", "audit", "method", "plain"), each, strict=True)) for each in found]


def compared(data: Any, **settings: Any) -> pd.DataFrame:
    """A row for each trial and measure: the audit's share, the best plain method's, and the lead."""
    rows: list[dict[str, Any]] = []
    run_trial = trials.Trials.of

    def trial_and_rivals(self: trials.Trials, name: str, protection: Protection) -> Any:
        with mock.patch.object(trials, "judge", wraps=trials.judge) as judge:
            row: Any = run_trial(self, name, protection)
        if row:
            rows.extend({"trial": name} | each for each in _measures(protection, judge.call_args.args, row))
        return row

    with tempfile.TemporaryDirectory() as workdir, mock.patch.object(trials.Trials, "of", trial_and_rivals):
        tulse_jax.audit(data, workdir, **settings)
    table = pd.DataFrame(rows)
    best = table.loc[table.groupby(["trial", "measure"], sort=False)["plain"].idxmax()]
    return best.assign(lead=best["audit"] - best["plain"])


def job(options: Options) -> None:
    table = compared(None, preset=options.preset, **options.named)
    print(table.to_string(index=False, float_format=lambda share: f"{100 * share:.1f}"))
    contested = table[table["plain"] < 0.9]
    print(f"The least lead is {100 * table['lead'].min():.1f} points.")
    print(
        f"Where the plain method is under 90%, it is 5 or more in {sum(contested['lead'] >= 0.05)} of {len(contested)}."
    )


if __name__ == "__main__":
    command.Command(__doc__, (AuditSettings, *DATA_GROUPS)).run(job)
