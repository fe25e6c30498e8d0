"""The published data sets that the presets name."""

import dataclasses
from pathlib import Path

import platformdirs
lazy import pooch  # Training from shards must not need it.

from tulse_jax.core.errors import InputError


@dataclasses.dataclass(frozen=True)
class Published:
    file: str
    url: str
    sha256: str | None = None
    downloadable: bool = True


PUBLISHED = {
    "gowalla": Published(
        "loc-gowalla_totalCheckins.txt.gz",
        "https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz",
        "c1c3e19effba649b6c89aeab3c1f9459fad88cfdc2b460fc70fd54e295d83ea0",
    ),
    "brightkite": Published(
        "loc-brightkite_totalCheckins.txt.gz", "https://snap.stanford.edu/data/loc-brightkite_totalCheckins.txt.gz"
    ),
    "foursquare": Published(
        "dataset_TSMC2014_TKY.txt",
        "Dingqi Yang's Foursquare page (the NYC and Tokyo check-in data set)",
        downloadable=False,
    ),
    "geolife": Published(
        "GeoLife Trajectories 1.3 (the zip or its folder)",
        "the Microsoft Download Center, accepting its terms",
        downloadable=False,
    ),
}


def fetch(published: Published, cache: Path | None = None) -> Path:
    """The file in the user's cache, downloaded the first time."""
    by_hand = f"Get {published.file} from {published.url}, and pass its path as --input."
    if not published.downloadable:
        raise InputError(by_hand)
    cache = cache or platformdirs.user_cache_path("tulse-jax") / "downloads"
    try:
        return Path(pooch.retrieve(published.url, published.sha256, published.file, cache))
    except OSError as error:
        raise InputError(f"The download failed ({type(error).__name__}). {by_hand}") from error
    except ValueError as error:
        raise InputError(f"The download has the wrong checksum. {by_hand}") from error
