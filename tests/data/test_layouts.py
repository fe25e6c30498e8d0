"""Layouts that data holders have. Each gives the shards of the clean table, or a message whose advice works."""

import datetime
import gzip
import io
import json
import re
import shlex
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from helpers import prepared

import tulse_jax
from tulse_jax import InputError
from tulse_jax.core.settings import declarations
from tulse_jax.data.settings import ReadSettings

START = pd.Timestamp("2023-06-14 23:50")
POINTS = pd.DataFrame(
    [
        (user, 100 * u + day, START + pd.Timedelta(days=day, minutes=20 * step + u), 51.5 + u / 64, step / 32 + day / 8)
        for u, user in enumerate(["ann", "bo", "cy"])
        for day in range(4)
        for step in range(2)
    ],
    columns=["user", "trip", "time", "lat", "lon"],
)
FRAME = POINTS.drop(columns="trip")
UNTIMED = FRAME.drop(columns="time")
UNPLACED = FRAME[["user", "time"]]
TIME = FRAME.time.dt
STARTS, ENDS = (POINTS[end::2].reset_index(drop=True) for end in range(2))
TRIP_POSITIONS = STARTS[["user"]].assign(from_lat=STARTS.lat, from_lon=STARTS.lon, to_lat=ENDS.lat, to_lon=ENDS.lon)
TRIP_TIMES = STARTS[["user"]].assign(start_time=STARTS.time, end_time=ENDS.time)
STATION = "s" + FRAME.groupby(["lat", "lon"]).ngroup().astype(str)
STATION_TRIPS = TRIP_TIMES.assign(**{"Start Station Id": STATION[::2].values, "End Station Id": STATION[1::2].values})
PAIRS = [[[a.lon, a.lat], [b.lon, b.lat]] for a, b in zip(STARTS.itertuples(), ENDS.itertuples(), strict=True)]
EPOCH = TIME.as_unit("s").astype("int64")


def content(source, fields=("user", "time_us", "latitude", "longitude"), **settings):
    stored = prepared(source, {"split": "none"}, **settings)[1]
    return sorted(map(str, stored.select(list(fields)).to_pylist()))


@pytest.fixture(scope="module")
def clean():
    return content(FRAME)


@pytest.fixture
def saved(tmp_path):
    def saved(files):
        for name, value in (files if isinstance(files, dict) else {"input.csv": files}).items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            value = value.to_csv(index=False) if isinstance(value, pd.DataFrame) else value
            path.write_bytes(value if isinstance(value, bytes) else value.encode())
        return tmp_path / "in"

    return saved


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, value in files.items():
            archive.writestr(name, value)
    return buffer.getvalue()


def workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="xlsxwriter") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2)
    return buffer.getvalue()


def feature(row):
    geometry = {"type": "Point", "coordinates": [row.lon, row.lat, 12.5]}
    return {"type": "Feature", "geometry": geometry, "properties": {"timestamp": row.time.value // 10**6}}


def gpx(rows, declaration="", name=""):
    point = '<trkpt lat="{0.lat}" lon="{0.lon}">\n<time>\n  {0.time:%FT%TZ}\n</time></trkpt>'
    return f"{declaration}<gpx><trk><name>{name}</name>{''.join(map(point.format, rows.itertuples()))}</trk></gpx>"


def by_user(path, make):
    return {path.format(user): make(rows) for user, rows in FRAME.groupby("user")}


TOKYO = (FRAME.time + pd.Timedelta(hours=9)).dt
LONDON = TIME.tz_localize("UTC").dt.tz_convert("Europe/London").dt
MDS = [
    {
        "device_id": rows.user.iloc[0],
        "trip_id": trip,
        "start_time": 5,
        "route": {"type": "FeatureCollection", "features": list(map(feature, rows.itertuples()))},
    }
    for trip, rows in POINTS.groupby("trip")
]
FEATURES = [feature(row) | {"properties": {"uid": row.user, "time": str(row.time)}} for row in FRAME.itertuples()]
SAME = {
    "a date beside the time": (UNTIMED.assign(date=TIME.date, ping_ts=EPOCH, loaded_at="2024-01-01 10:00"), {}),
    "a date folder": (
        {f"date={d}/a.csv": r for d, r in FRAME.rename(columns={"time": "seen_at"}).groupby(TIME.date)},
        {},
    ),
    "a date and hours": (UNTIMED.assign(date=TIME.strftime("%d/%m/%Y"), hour=TIME.hour, minute=TIME.minute), {}),
    "six parts": (UNTIMED.assign(**{p: getattr(TIME, p) for p in ("year", "month", "day", "hour", "minute")}), {}),
    "a date at midnight": (UNTIMED.assign(date=TIME.strftime("%F 00:00:00"), time=TIME.strftime("%I:%M %p")), {}),
    "a date by another name": (UNTIMED.assign(service_day=TIME.date, time=TIME.time), {}),
    "a clock with an offset": (UNTIMED.assign(date=TOKYO.date, time=TOKYO.strftime("%T+09:00")), {}),
    "a date with an offset": (UNTIMED.assign(date=TOKYO.strftime("%FT00:00:00+09:00"), time=TOKYO.time), {}),
    "a clock as a number": (
        UNTIMED.assign(date=TIME.date, time=TIME.hour * 100 + TIME.minute),
        {"time_format": "%H%M"},
    ),
    "seconds of the day": (UNTIMED.assign(date=TIME.date, time=EPOCH % 86400), {"step_seconds": 1}),
    "utc inside a word": (UNTIMED.assign(outcome_time=TOKYO.strftime("%F %T")), {"timezone": "Asia/Tokyo"}),
    "an offset in the name": (UNTIMED.assign(**{"Time (GMT+9)": TOKYO.strftime("%F %T")}), {}),
    "BST": (FRAME.assign(time=LONDON.strftime("%F %T %Z")), {"timezone": "Europe/London"}),
    "BST by format": (
        FRAME.assign(time=LONDON.strftime("%Z %F %T")),
        {"timezone": "Europe/London", "time_format": "%Z %Y-%m-%d %H:%M:%S"},
    ),
    "an end with no date": (
        TRIP_POSITIONS.assign(date=STARTS.time.dt.date, start_time=STARTS.time.dt.time, end_time=ENDS.time.dt.time),
        {},
    ),
    "an end with only a clock": (TRIP_POSITIONS.assign(start_time=STARTS.time, end_time=ENDS.time.dt.time), {}),
    "an end with its own date": (
        TRIP_POSITIONS.assign(
            StartDate=STARTS.time.dt.date,
            StartTime=STARTS.time.dt.time,
            EndDate=ENDS.time.dt.date,
            EndTime=ENDS.time.dt.time,
        ),
        {},
    ),
    "ends as WKT": (
        TRIP_TIMES.assign(
            start_geom=shapely.points([p[0] for p in PAIRS]), end_geom=shapely.points([p[1] for p in PAIRS])
        ),
        {},
    ),
    "a track and its end": (TRIP_TIMES.assign(geometry=shapely.linestrings(PAIRS)), {}),
    "a track and its step": (
        STARTS[["user", "time"]].assign(polyline=list(map(json.dumps, PAIRS))),
        {"step_seconds": 1200},
    ),
    "pairs": (
        UNPLACED.assign(location=[f"({r.lat}, {r.lon})" for r in FRAME.itertuples()]),
        {"axis_order": "latitude_first"},
    ),
    "a trip's start beside the fix": (
        UNTIMED.assign(start_date=20230614, start_time="08:00:00", fix_timestamp=EPOCH),
        {},
    ),
    "a name that gives the order": (UNPLACED.assign(latlng=[f"[{r.lat}, {r.lon}]" for r in FRAME.itertuples()]), {}),
    "a heading": (FRAME.assign(track=np.arange(24) + 0.5), {}),
    "AM and PM apart": (UNTIMED.assign(date=TIME.date, time=TIME.strftime("%I:%M"), ampm=TIME.strftime("%p")), {}),
    "hemispheres apart": (FRAME.assign(**{"N/S": "N", "E/W": "E"}), {}),
    "a duration": (TRIP_POSITIONS.assign(start_time=STARTS.time, duration_min=20), {}),
    "numbered ends": (
        TRIP_POSITIONS.set_axis(["user", "lat1", "lon1", "lat2", "lon2"], axis=1).assign(
            time1=STARTS.time, time2=ENDS.time
        ),
        {},
    ),
    "a ship's destination": (FRAME.assign(dest_lat=1.5, dest_lon=2.5), {}),
    "a comma after each row": ("user,time,lat,lon\n" + FRAME.assign(x="").to_csv(index=False, header=False), {}),
    "a footer": (FRAME.to_csv(index=False) + "Total,24,,\n", {}),
    "a sheet each": (
        {"a.xlsx": workbook(**by_user("{}", lambda rows: rows.drop(columns="user")))},
        {"user_from": "sheet"},
    ),
    "X and Y": (FRAME.set_axis(["tag_id", "t", "Y", "X"], axis=1), {}),
    "no header": (FRAME.assign(x=1).to_csv(index=False, header=False), {"columns": "user,time,lat,lon,"}),
    "spaces": (
        by_user("{}.txt", lambda r: r.assign(time=EPOCH).drop(columns="user").to_string(index=False, header=False)),
        {"columns": "time,lat,lon", "user_from": "file"},
    ),
    "a folder each": (by_user("{}/logs/a.csv", lambda rows: rows.drop(columns="user")), {"user_from": "folder"}),
    "GBK": (FRAME.assign(备注="进站").to_csv(index=False).encode("gbk"), {"text_encoding": "gbk"}),
    "Excel": ({"a.xlsx": workbook(about=pd.DataFrame({"user": ["bo"], "year": [2020]}), a=FRAME[:9], b=FRAME[9:])}, {}),
    "JSON Lines": (
        {"a.jsonl.gz": gzip.compress(FRAME.to_json(orient="records", lines=True, date_format="iso").encode())},
        {},
    ),
    "JSON Lines as .json": ({"a.json": FRAME.to_json(orient="records", lines=True, date_format="iso")}, {}),
    "GeoJSON": ({"a.geojson": json.dumps({"type": "FeatureCollection", "features": FEATURES}, indent=1)}, {}),
    "MDS": ({"a.json": json.dumps({"version": "1.2.0", "data": {"trips": MDS}})}, {}),
    "every file of a folder": (
        {
            "licensed_taxis.csv": FRAME[:5],
            "_more.dat": FRAME[5:9],
            "a.zip": zipped({"b.csv": FRAME[9:20].to_csv()}),
            "c.xlsx": workbook(a=FRAME[20:]),
            "LICENSE.txt": "Ours",
        },
        {},
    ),
    "GPX under activities": (by_user("all/{}/activities/2023/a.gpx", gpx), {}),
    "GPX under periods": (
        by_user("week1/{}/a.gpx", lambda r: gpx(r[:4])) | by_user("week2/{}/a.gpx", lambda r: gpx(r[4:])),
        {},
    ),
    "GPX in Shift_JIS": (
        by_user("{}.gpx", lambda r: gpx(r, '<?xml version="1.0" encoding="Shift_JIS"?>', "東京").encode("shift_jis")),
        {},
    ),
}


@pytest.mark.parametrize("layout", SAME)
def test_a_layout_gives_what_the_clean_table_does(layout, saved, clean):
    files, settings = SAME[layout]
    assert content(saved(files), **settings) == clean


IN_MEMORY = {
    "a zoned date": UNTIMED.assign(date=TOKYO.normalize().dt.tz_localize("Asia/Tokyo"), time=TOKYO.strftime("%T")),
    "Polars categories": pl.from_pandas(FRAME).with_columns(pl.col("user").cast(pl.Categorical)),
    "mixed types, unused": FRAME.assign(note=[1, "a", [2], None] * 6),
    "an index": FRAME.set_index(["user", "time"]),
    "Shapely points": UNPLACED.assign(geometry=shapely.points(FRAME.lon, FRAME.lat)),
    "lists": pa.table(TRIP_TIMES).append_column("path", pa.array(PAIRS)),
}


@pytest.mark.parametrize("layout", IN_MEMORY)
def test_a_table_in_memory_gives_what_the_clean_one_does(layout, clean):
    assert content(IN_MEMORY[layout]) == clean


def test_the_chunks_of_a_table_do_not_make_it_another_input():
    table = pa.table(FRAME.astype({"user": "category"}))
    pieces = pa.concat_tables(pa.table(rows.astype({"user": "category"})) for rows in (FRAME[:5], FRAME[5:]))
    renamed = pa.table(FRAME.assign(user=FRAME.user + "x").astype({"user": "category"}))
    first, second, third = (prepared(each, {"split": "none"})[0]["fingerprint"] for each in (table, pieces, renamed))
    assert first == second != third


def test_digits_that_spell_a_date_and_an_hour_are_no_epoch(saved):
    hours = FRAME.assign(time=TIME.floor("h"))
    assert content(saved(FRAME.assign(time=TIME.strftime("%Y%m%d%H")))) == content(hours)


def test_trips_between_stations_keep_their_destinations(saved, clean, tmp_path):
    fields = ("user", "time_us", "cell")
    assert content(saved(STATION_TRIPS), fields) == content(UNPLACED.assign(place=STATION), fields)
    stations = FRAME.assign(number=0, station_id=STATION)[["number", "station_id", "lat", "lon"]]
    stations.to_csv(tmp_path / "in" / "stations.csv", index=False)
    assert content(tmp_path / "in", places=tmp_path / "in" / "stations.csv") == clean
    points, _ = tulse_jax.protect(STATION_TRIPS, "none", places=tmp_path / "in" / "stations.csv")
    assert sorted(points["longitude"].to_pylist()) == sorted(FRAME.lon)


def test_other_coordinates_for_the_stations_are_another_input(tmp_path):
    stations = FRAME.assign(id=STATION)[["id", "lat", "lon"]]
    stations.to_csv(tmp_path / "stations.csv", index=False)
    tulse_jax.prepare(STATION_TRIPS, tmp_path / "work", split="none", places=tmp_path / "stations.csv")
    stations.assign(lat=50).to_csv(tmp_path / "stations.csv", index=False)
    with pytest.raises(InputError, match="another input"):
        tulse_jax.prepare(STATION_TRIPS, tmp_path / "work", split="none", places=tmp_path / "stations.csv")


@pytest.mark.parametrize("blank", [("", ""), ("NA", "NA"), (91, 181), (91, 0), (-999, -999)])
def test_blank_positions_are_no_sign_of_damage(blank, saved):
    blanks = FRAME.assign(lat=blank[0], lon=blank[1])
    manifest, _ = prepared(saved(pd.concat([FRAME, blanks])), {"split": "none"})
    assert manifest["dropped"] == {"no position": len(FRAME)}


def test_a_trip_that_ends_before_it_begins_keeps_its_direction(capsys):
    trips = TRIP_POSITIONS.assign(start_time=ENDS.time, end_time=STARTS.time)
    fields = ("user", "longitude")
    assert content(trips, fields) == content(FRAME, fields)
    assert "12 trips end before they begin" in capsys.readouterr().out


def test_equal_trips_of_one_day_are_not_duplicates():
    trips = TRIP_POSITIONS.assign(start_date=STARTS.time.dt.date, end_date=STARTS.time.dt.date)
    assert len(content(pd.concat([trips, trips]))) == 2 * len(trips)


@pytest.mark.parametrize(
    "identifiers",
    [{"trip_id": POINTS.user}, {"tid": "ph"}, {"track_id": POINTS.trip % 2}],
    ids=lambda each: next(iter(each)),
)
def test_an_identifier_that_stands_for_many_days_is_cut(identifiers, clean):
    assert content(FRAME.assign(**identifiers)) == clean
    assert len(content(FRAME.assign(**identifiers), trajectory_column=next(iter(identifiers)))) <= 6


def test_trajectories_of_several_days_stay_whole():
    assert len(content(FRAME.assign(tid=POINTS.trip // 2))) == 6


def followed(advice, source, run):
    """The result of a job, run again with the first flags that its refusal gives."""
    with pytest.raises(InputError, match=advice) as refusal:
        run(source)
    flags = re.search(r"(--\w+=('[^']*'|\S*[^\s,.]) ?)+", str(refusal.value))[0]
    texts = dict(flag[2:].split("=") for flag in shlex.split(flags))
    return run(source, **{name: declarations(ReadSettings)[name].parsed(text) for name, text in texts.items()})


ADVICE = {
    "'quand' may be one": UNTIMED.assign(date=TIME.date, quand=FRAME.time),
    "'le jour' may be one": UNTIMED.assign(time=TIME.time, **{"le jour": TIME.date}),
    "may spell a date and time": FRAME.assign(time=TIME.strftime("%y%m%d%H%M")),
    "all fall in 1970": UNTIMED.assign(date=TIME.date, time=EPOCH % 86400),
    "could be the latitude": UNPLACED.assign(position=[f"{r.lat},{r.lon}" for r in FRAME.itertuples()]),
    "days since 1900": FRAME.assign(time=EPOCH / 86400 + 25569),
    "The dates look like": UNTIMED.assign(date=EPOCH // 86400 + 25569, time=TIME.time),
    "rows are bad": pd.concat([FRAME, FRAME[:5].assign(time="soon")]),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_advice_works_when_followed(advice, saved, clean):
    assert followed(advice, saved(ADVICE[advice]), content) == clean


def test_the_advice_to_swap_the_axes_covers_both_ends():
    far = TRIP_POSITIONS.assign(**TRIP_TIMES, from_lon=STARTS.lon + 100, to_lon=ENDS.lon + 100)
    swapped = far.assign(from_lat=far.from_lon, from_lon=far.from_lat, to_lat=far.to_lon, to_lon=far.to_lat)
    assert followed("axes look swapped", swapped, content) == content(far)


def test_people_who_are_numbered_within_households_stay_apart(saved):
    survey = FRAME.drop(columns="user").assign(household_id=FRAME.user, person_id=1)
    assert followed("repeats for different", saved(survey), content) == content(FRAME.assign(user=FRAME.user + "/1"))


def test_a_station_is_one_place_when_a_blank_has_made_floats_of_a_column(saved):
    trips = TRIP_TIMES.assign(from_station_id=7, to_station_id=[7] * 11 + [None])
    assert len(set(prepared(saved(trips), {"split": "none"})[1]["cell"].combine_chunks().flatten().to_pylist())) == 1


@pytest.mark.parametrize("name", ["who", "panel_id"])
def test_trip_numbers_that_restart_reveal_the_user(name):
    def trips(source, **settings):
        return len(set(tulse_jax.protect(source, "none", **settings)[0]["trajectory"].to_pylist()))

    later = pd.to_timedelta(POINTS.trip // 100 * 30, "D")
    points = POINTS.assign(trip=POINTS.trip % 100, time=POINTS.time + later, speed=np.arange(24) % 2)
    assert followed(f"values of '{name}'", points.rename(columns={"user": name}), trips) == 12
    assert trips(points.assign(trip=POINTS.trip).rename(columns={"user": name})) == 12


REFUSED = {
    "TCX": by_user("{}/a.gpx", gpx) | {"bo/b.tcx": "<TrainingCenterDatabase/>"},
    "KML": {"a.kml": "<kml/>"},
    "Google Takeout": {"Records.json": '{"locations": [{"latitudeE7": 1}]}'},
    "only a zip is read": {"a.csv": FRAME, "b.tar.gz": b"x"},
    "may hold the same points": {"a.csv": FRAME, "a.xlsx": workbook(a=FRAME)},
    "notes.txt: This is not a table": {"a.csv": FRAME, "notes.txt": "Hello"},
    "which folder of .* is the person's": by_user("north/{}/a.gpx", gpx) | by_user("south/{}/a.gpx", gpx),
    "no header.*--columns": FRAME.to_csv(index=False, header=False),
    "'created_at' and 'fix_time' could": UNTIMED.assign(created_at="2024-01-01 10:00", fix_time=FRAME.time),
    "'device' and 'anon_id' could": FRAME.rename(columns={"user": "anon_id"}).assign(device="iPhone"),
    "seem to be in JST": FRAME.rename(columns={"time": "time_jst"}),
    "unreadable coordinate, such as '51.5-'": FRAME.assign(lat="51.5-"),
    "zone BST": FRAME.assign(time=LONDON.strftime("%F %T %Z")),
    "'Ziel' may be where each trip ends": STARTS[["user", "time"]].assign(
        station=range(500, 512), Ziel=np.roll(range(500, 512), 1)
    ),
    "the limit is 2,000": ",".join(["user,time,lat,lon", *map("c{}".format, range(50_000))]) + "\n",
    "only 0 track points": {"a.gpx.gz": gzip.compress(b"<gpx>" + b'<wpt lat="1" lon="1"/>' * 10**6, 1)},
    "A line is over": {"7/Trajectory/a.plt.gz": gzip.compress(b"x" * 2**23, 1)},
    "wrong number of fields": {"a.csv.gz": gzip.compress(b"user,time,lat,lon\n" + b"a,b\n" * 10**6, 1)},
    "of the first .* rows are bad": {"a.csv.gz": gzip.compress(b"user,time,lat,lon\n" + b"a,b,1,1\n" * 10**6, 1)},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_read_is_refused_by_name(message, saved):
    with pytest.raises(InputError, match=message):
        content(saved(REFUSED[message]))


def test_the_summary_shows_what_was_left_and_stores_no_user(saved, capsys):
    manifest, _ = prepared(saved({"a.csv": FRAME.assign(speed=3), "README.md": "Ours"}), {"split": "none"})
    said = capsys.readouterr().out
    for line in ("Unused columns: 'speed'", "no points: 'README.md'", "users: 'ann', 'bo'", "2 points over 0:20:00"):
        assert line in said
    assert "ann" not in json.dumps(manifest)


UNDATED = {
    "weekdays": {"day": TIME.day_name(), "hour": TIME.hour},
    "counted days": {"d": TIME.day, "time": TIME.time},
    "times of day": {"time": TIME.time},
    "the order of the rows": {},
}


@pytest.mark.parametrize("timeline", UNDATED)
def test_without_dates_the_order_stays_and_none_is_invented(timeline, capsys):
    points = UNTIMED.assign(tid=POINTS.trip, **UNDATED[timeline])
    manifest, _ = prepared(points, {"split": "none"})
    assert (manifest["time_span"], manifest["copies"]["trajectories"]) == (None, 0)
    assert f"only {timeline}" in capsys.readouterr().out
    assert content(points, ("user", "longitude")) == content(FRAME, ("user", "longitude"))
    model = tulse_jax.fit(points, "naive_bayes")
    assert model.link(points)["start"].null_count == len(model.link(points))
    for layout in ("points", "trips"):
        release, _ = tulse_jax.protect(points, "none", pseudonyms=True, layout=layout)
        assert "2001" not in str(release.drop_columns(["user", "trajectory"]).to_pylist())
        assert content(release, ("time_us", "longitude")) == content(points, ("time_us", "longitude"))


def test_a_split_by_time_needs_dates():
    with pytest.raises(InputError, match="needs dates"):
        prepared(UNTIMED.assign(tid=POINTS.trip), split="chronological")


def test_parquet_times_of_day_and_dates(tmp_path, clean):
    table = pa.table(UNTIMED.assign(date=TIME.date, time=TIME.time))
    assert table["time"][0].as_py() == datetime.time(23, 50)
    pq.write_table(table, tmp_path / "a.parquet")
    assert content(tmp_path / "a.parquet") == clean
