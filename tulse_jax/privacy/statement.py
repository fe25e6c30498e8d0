"""What `protect` says that it did, so that nobody takes a release for safer than it is."""

import numpy as np

from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.settings import Protection, ReleaseSettings


def _budget(real: Trajectories, meters: float, has_users: bool) -> str:
    """In ASCII, which every terminal shows."""
    epsilon = 2 / meters
    holder = "person" if has_users else "trajectory"
    most = int((np.bincount(real.user, real.lengths) if has_users else real.lengths).max())
    return (
        f"Each point has geo-indistinguishability with epsilon = {epsilon:.3g} per metre, and n points cost n times "
        f"that: {most * epsilon:.3g} per metre for the {holder} with the most, {most:,}."
    )


def _applied(protection: Protection, settings: ReleaseSettings, timezone: str) -> tuple[str, str]:
    """What was done, and what it leaves exact."""
    cells = f"moved to the centre of its cell of {protection.meters:g} m"
    match protection.mechanism:
        case "cells":
            return f"each point {cells}", "times"
        case "times":
            return f"each time rounded down to {protection.hours:g} h, in {timezone}", "positions"
        case "noise":
            return f"each point moved at random, by {protection.meters:g} m on average", "times"
        case "rare_places":
            return (
                f"cells with fewer than {protection.min_users} visitors dropped, and each other point {cells}",
                "times",
            )
        case "dummies":
            chosen = ", chosen to fool the detector" if settings.detector else ""
            done = f"{protection.k} added to each trajectory, by {protection.generator}{chosen}"
            return done, "the positions and times of every real trajectory"
    return "identifiers replaced, and nothing else", "positions and times"


def of(
    real: Trajectories,
    protected: Trajectories,
    protection: Protection,
    settings: ReleaseSettings,
    timezone: str,
    has_users: bool,
) -> str:
    done, exact = _applied(protection, settings, timezone)
    lines = [f"Applied {protection.mechanism}: {done}."]
    if protection.mechanism == "noise":
        lines.append(_budget(real, protection.meters, has_users))
    if (removed := len(real.cell) - len(protected.cell)) > 0:
        emptied = np.count_nonzero(protected.lengths == 0)
        lines.append(f"Removed {removed:,} of {len(real.cell):,} points, and {emptied:,} whole trajectories.")
    if settings.seed is not None:
        lines.append("Whoever learns or guesses --seed can undo all that was drawn at random.")
    grouping = ", and which trajectories are one person's" if settings.pseudonyms else ""
    lines.append(f"Stays exact: {exact}; which points make up a trajectory, and their order{grouping}.")
    return "\n".join(lines)
