"""Earlier layouts of `model.npz`. Up to version 2 it was a bag of arrays, and the rest came from the data's folder."""

import re

import numpy as np

from tulse_jax.core.records import ITEM, Arrays, to_arrays
from tulse_jax.data.shards import Dataset
from tulse_jax.linking.evidence import early
from tulse_jax.linking.settings import EvidenceSettings, SequenceSettings
from tulse_jax.linking.threat import THREAT_OF_SPLIT
from tulse_jax.training.settings import ModelSettings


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
        added["statistics"] = early.statistic_names()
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
