"""Earlier layouts of `model.npz`. Up to version 2 it was a bag of arrays, and the rest came from the data's folder."""

import re

import numpy as np

from tulse_jax.core.records import ITEM, Arrays, to_arrays
from tulse_jax.data.shards import Dataset
from tulse_jax.linking.settings import EvidenceSettings, SequenceSettings
from tulse_jax.linking.threat import THREAT_OF_SPLIT
from tulse_jax.training.settings import ModelSettings


def _early_statistics() -> list[str]:
    """The evidence network's inputs, which had no names."""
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
    return [f"{group}.{name}" for group, names in groups.items() for name in names]


def _from_version_1(arrays: Arrays) -> Arrays:
    """The classifier's hidden kernel was stored the other way round."""
    hidden = [name for name in arrays if re.search(r"/[Cc]lassifier(_\d+)?/hidden/kernel$", name)]
    transposed = {name.removesuffix("kernel") + "transposed_kernel": arrays[name].T for name in hidden}
    return {name: array for name, array in arrays.items() if name not in hidden} | transposed


def _from_version_2(old: Arrays, method: ModelSettings, dataset: Dataset) -> Arrays:
    """Arrays that no field names are passed over in reading, so they may stay."""
    users = len(dataset.users)
    added: dict[str, object] = {"users": users, "timezone": dataset.read_settings.timezone}
    if isinstance(method, SequenceSettings):
        flat_grid = {"cell_meters": old["frame"][0], "center": old["frame"][1:]} if "frame" in old else None
        added["encoding"] = {"keys": old.get("lines", old["cells"]), "table": old["table"], "flat_grid": flat_grid}
    if isinstance(method, EvidenceSettings):
        added["threat"] = THREAT_OF_SPLIT[dataset.manifest["split"]]
        added["statistics"] = _early_statistics()
        names = ("inverse_temperature", "size_weight", "missed_shift")
        added["calibration"] = dict(zip(names, old.pop("calibration"), strict=True))
    if "sharpness" in old:
        added["temperature"] = 1 / old["sharpness"]
    if "idf" in old:
        added["model"] = {name: old[name] for name in ("cells", "idf", "classes", "weights", "intercepts")} | {
            "users": users
        }
    if "quantiles" in old:
        added["thresholds"] = {"quantiles": old["quantiles"]}
    renamed = {re.sub(r"^traffic_(keys|counts)_", rf"traffic/\1/{ITEM}", name): array for name, array in old.items()}
    return to_arrays(added) | renamed


def migrated(arrays: dict[str, np.ndarray], version: int, method: ModelSettings, dataset: Dataset) -> Arrays:
    if version <= 1:
        arrays = _from_version_1(arrays)
    if version <= 2:
        arrays = _from_version_2(arrays, method, dataset)
    return arrays
