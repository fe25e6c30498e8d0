"""The evidence network of version 0.1.0, whose models and checkpoints do not say what it was."""

ACTIVATION = "relu"


def statistic_names() -> tuple[str, ...]:
    nearness = [f"nearness_{side}_{nth}" for nth in (1, 3, 9) for side in ("before", "after")]
    visits = ["log_visitors", "root_share_among_users", "log_days", "log_rate_over_crowd", "root_rate"]
    times = [*(f"daily_harmonic_{n}" for n in (1, 2, 5)), "weekend", "nearness_in_day", "nearness_in_week", *nearness]
    scales = ("cell", "move", "spot", "street", "quarter", "district", "region")
    groups = {scale: visits + times if scale in ("cell", "quarter") else visits for scale in scales}
    groups["timeline"] = [
        *nearness,
        "coincidence",
        *(f"distance_to_{n}" for n in ("previous", "next", "earlier", "later")),
    ]
    groups["spots"] = ["distance_to_nearest", "mean_distance", *(f"log_density_{n}_m" for n in (60, 600, 5000))]
    binned = [f"{habit}_{kind}" for habit in ("length", "pause", "stride") for kind in ("over_crowd", "bin")]
    sizes = ["log_points", "log_trajectories", "novelty", "log_silent_days"]
    groups["habits"] = ["half_hour_over_crowd", "week_over_crowd", *binned, "speed_over_crowd", *sizes]
    groups["query"] = ["is_dated", "is_blind", "is_first_point", "is_last_point"]
    return tuple(f"{group}.{name}" for group, names in groups.items() for name in names)
