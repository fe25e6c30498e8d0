"""From the columns that say where to a `latitude` and a `longitude`, or to a `place`."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import shapely  # Training from shards does without it.

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import moments, names
from tulse_jax.data.reader.choice import Choice
from tulse_jax.data.reader.looks import BLANK
from tulse_jax.data.reader.position_roles import AXES
from tulse_jax.data.reader.sheet import Sheet
from tulse_jax.data.settings import ReadSettings

UNREADABLE = np.inf
"""A coordinate that is neither blank nor a number."""
_KEYS_OF_PLACES = (*names.POINT["place"], "id|code|number|no", "(short)?name")


def _as_wkt(text: pa.Array) -> pa.Array:
    """Any list of pairs as one MULTIPOINT, which unlike a LINESTRING may have one point or none."""
    rewrites = {
        r"(?i)^\s*srid=4326;": "",
        r"(?i)^\s*(?:multi)?(?:point|linestring) ?([zm]{0,2})\s*\(+(.*?)\)+\s*$": r"MULTIPOINT \1(\2)",
        r"(\d)\s*\)\s*,\s*\(": r"\1,",
    }
    is_list = pc.match_substring_regex(text, r"^[\s\[(]*([-+\d]|\]|$)")
    spaced = pc.replace_substring_regex(text, r"(\d)\s*,\s*", r"\1 ")
    listed = pc.binary_join_element_wise("MULTIPOINT(", pc.replace_substring_regex(spaced, r"[\[\]()]", ""), ")", "")
    for pattern, replacement in rewrites.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.replace_substring_regex(pc.if_else(is_list, listed, text), r"\(\s*\)", " EMPTY")


def shapes_of(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Shapely's geometries, with None for each that is unreadable or blank, and which are blank."""
    if pa.types.is_binary(column.type):
        return shapely.from_wkb(column.to_numpy(zero_copy_only=False), on_invalid="ignore"), np.array(column.is_null())
    text = pc.utf8_trim_whitespace(column.fill_null(""))
    is_blank = np.array(pc.is_in(pc.utf8_lower(text), pa.array(BLANK)))
    is_json, is_hex = (np.array(pc.match_substring_regex(text, start)) for start in (r"^\{", "^0[01][0-9a-fA-F]{16}"))
    shapes = np.full(len(text), None)
    for chosen, parse in {0: shapely.from_wkt, 1: shapely.from_geojson, 2: shapely.from_wkb}.items():
        rows = np.flatnonzero((is_json + 2 * is_hex == chosen) & ~is_blank)
        texts = text.take(rows) if chosen else _as_wkt(text.take(rows))
        shapes[rows] = parse(texts.to_numpy(zero_copy_only=False), on_invalid="ignore")
    return shapes, is_blank


def _vertices(column: pa.Array, name: str, settings: ReadSettings) -> tuple[np.ndarray, np.ndarray]:
    """Latitudes and longitudes, and how many each row has. A row with none gets one that says why."""
    shapes, is_blank = shapes_of(column)
    shapes[shapely.get_dimensions(shapes) > 1] = None  # A polygon is no position.
    counts = shapely.get_num_coordinates(shapes)
    lengths = np.maximum(counts, 1)
    filler = np.where(shapely.is_missing(shapes) & ~is_blank, UNREADABLE, np.nan)
    degrees = np.repeat(np.column_stack([filler, filler]), lengths, axis=0)
    degrees[np.repeat(counts > 0, lengths)] = shapely.get_coordinates(shapes)
    return (
        degrees if (settings.axis_order or names.axis_order(name)) == "latitude_first" else degrees[:, ::-1]
    ), lengths


@dataclasses.dataclass(frozen=True)
class Places:
    """The file that gives each station or zone its coordinates."""

    names: pa.Array
    degrees: np.ndarray

    @classmethod
    def of(cls, sheet: Sheet, wanted: pa.Array) -> Self:
        """By the column that holds most of the wanted names."""
        table = sheet.as_table()
        choice = Choice(sheet, ReadSettings())
        tiers = {"latitude": (*names.POINT["latitude"], "y"), "longitude": (*names.POINT["longitude"], "x")}
        axes = [choice.matching(tiers[axis])[:1] for axis in AXES]
        geometry = choice.matching(names.POINT["geometry"])[:1]
        if all(axes):
            degrees = np.column_stack([moments.numbers(table[number].combine_chunks()) for [number] in axes])
        elif geometry:
            centers = shapely.centroid(shapes_of(table[geometry[0]].combine_chunks())[0])
            degrees = np.column_stack([shapely.get_y(centers), shapely.get_x(centers)])
        else:
            choice.refuse("--places needs a latitude and a longitude column, or a geometry.")
        others = [n for n in choice.free() if [n] not in (*axes, geometry)]
        named = [n for tier in _KEYS_OF_PLACES for n in choice.matching([tier]) if n in others]
        keys = {n: pc.utf8_trim_whitespace(table[n].combine_chunks().cast(pa.string())) for n in named + others}
        wanted = pc.unique(pc.utf8_trim_whitespace(wanted.drop_null()))
        found = {number: pc.is_in(wanted, key).true_count for number, key in keys.items()}
        if not any(found.values()):
            raise InputError(f"It has none of the input's places, such as {pc.max(wanted).as_py()!r}.")
        best, *tied = (number for number, count in found.items() if count == max(found.values()))
        key = keys[best]
        is_telling = best in choice.matching(names.POINT["place"])
        for rival in (n for n in tied if not is_telling and pc.index_in(wanted, keys[n]) != pc.index_in(wanted, key)):
            raise InputError(f"{choice.name(best)!r} and {choice.name(rival)!r} could each name them. Keep one.")
        is_moved = (np.abs(degrees[np.array(pc.index_in(key, key))] - degrees) > 0).any(1)
        for name in pc.drop_null(key.filter(is_moved)).to_pylist()[:1]:
            raise InputError(f"It has {name!r} at two positions. Keep one.")
        return cls(key, degrees)

    def located(self, column: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """And which rows name a place that the file lacks."""
        text = pc.utf8_trim_whitespace(column.fill_null(""))
        is_named = pc.not_equal(text, "")
        row = pc.if_else(is_named, pc.index_in(text, self.names), None)
        degrees = np.vstack([self.degrees, [np.nan, np.nan]])[np.array(row.fill_null(-1))]
        return degrees, pc.and_(is_named, row.is_null())


def positions_of(
    columns: Mapping[str, pa.Array], named: Mapping[str, str], settings: ReadSettings, places: Places | None
) -> dict[str, pa.Array]:
    """Of the start, and in `end_` of the end. For a track, they are lists."""
    found: dict[str, pa.Array] = {}
    for side in ("", "end_"):
        axes = [side + axis for axis in AXES]
        found |= {role: columns[role] for role in (*axes, f"{side}place", f"{side}place_code") if role in columns}
        if f"{side}geometry" in columns:
            degrees, lengths = _vertices(columns[f"{side}geometry"], named[f"{side}geometry"], settings)
            degrees = np.where(lengths[:, None] > 1, UNREADABLE, degrees[ragged.offsets_of(lengths)[:-1]])
            found |= dict(zip(axes, map(pa.array, degrees.T), strict=True))
        if places and f"{side}station" in columns:
            degrees, found[f"{side}is_unplaced"] = places.located(columns[f"{side}station"])
            found |= dict(zip(axes, map(pa.array, degrees.T), strict=True))
    if "track" in columns:
        degrees, lengths = _vertices(columns["track"], named["track"], settings)
        offsets = pa.array(ragged.offsets_of(lengths), pa.int32())
        found |= {axis: pa.ListArray.from_arrays(offsets, values) for axis, values in zip(AXES, degrees.T, strict=True)}
    if "grid_row" in columns:
        indices = (pc.utf8_trim_whitespace(columns[role]) for role in ("grid_column", "grid_row"))
        found["place"] = pc.binary_join_element_wise(*indices, ",")
    return found
