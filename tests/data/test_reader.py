import datetime
import gzip
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import prepared

from tulse_jax import InputError

USERS = ["007", "7", "NA", "Zoë"]
FIRST = datetime.datetime(2020, 12, 9, 15, 4, 5)
ROWS = [
    (
        user,
        FIRST + datetime.timedelta(days=day, minutes=17 * step + u),
        48.85 + 0.003 * u,
        round(2.35 + 0.002 * step, 3),
    )
    for u, user in enumerate(USERS)
    for day in range(6)
    for step in range(2)
]
FRAME = pd.DataFrame(ROWS, columns=["user", "time", "lat", "lon"])


def text(time="%Y-%m-%d %H:%M:%S", header="user,time,lat,lon", row="{0},{1},{2},{3}", rows=ROWS):
    spell = time if callable(time) else lambda t: t.strftime(time)
    return "\n".join([*filter(None, [header]), *(row.format(u, spell(t), y, x) for u, t, y, x in rows)]) + "\n"


def epoch(time):
    return int(time.replace(tzinfo=datetime.UTC).timestamp())


def shifted(time, hours):
    return time + datetime.timedelta(hours=hours)


@pytest.fixture(scope="module")
def clean():
    return prepared(FRAME)[1]


@pytest.fixture
def read(tmp_path):
    def read(content, name="input.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return prepared(tmp_path / name, **settings)

    return read


def test_the_clean_table_is_read_right(clean):
    assert sorted(set(clean["user"].to_pylist())) == USERS
    assert len(clean) == 24
    assert clean["time_us"][0].as_py() == [epoch(ROWS[0][1]) * 10**6, epoch(ROWS[1][1]) * 10**6]
    assert clean["longitude"][0].as_py() == [2.35, 2.352]


VARIANTS = {
    "plain": text(),
    "tabs": text().replace(",", "\t"),
    "semicolons and decimal commas": text().replace(",", ";").replace(".", ","),
    "quoted decimal commas": text(row='{0},{1},"{2}","{3}"').replace(".", ","),
    "byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text().encode("utf-16"),
    "Windows-1252": text().encode("cp1252"),
    "Windows-1252, late": text(header="user,time,lat,lon,x", row="{0},{1},{2},{3}," + "x" * 4000).encode("cp1252"),
    "CRLF": text().replace("\n", "\r\n"),
    "blank rows": text().replace("\n", "\n\n,,,\n \n"),
    "title rows": "Export of user data\nmade at some time, by us\n\n" + text(),
    "spaces": text().replace(",", " , "),
    "extra columns": text(header="Longitude,note,UserID,LAT,Timestamp", row='{3},"a,\n""b""",{0},{2},{1}'),
    "reversed": text(rows=ROWS[::-1]),
    "hemispheres": text(row="{0},{1},{2}N,{3}°E"),
    "epoch seconds": text(epoch),
    "epoch milliseconds": text(lambda t: epoch(t) * 1000),
    "epoch with a fraction": text(lambda t: f"{epoch(t)}.0"),
    "Z": text("%Y-%m-%dT%H:%M:%SZ"),
    "UTC": text("%Y-%m-%d %H:%M:%S.000 UTC"),
    "mixed offsets": text(lambda t: f"{shifted(t, 5.5):%FT%T}+05:30" if t.day % 2 else f"{shifted(t, -8):%F %T}-0800"),
    "some offsets": text(lambda t: f"{shifted(t, 5.5):%FT%T}+05:30" if t.day % 2 else f"{t:%F %T}"),
    "day first": text("%d/%m/%Y %H:%M:%S"),
    "day first, dotted": text("%d.%m.%y %H:%M:%S"),
    "month first": text("%m/%d/%Y %I:%M:%S %p"),
    "ISO with PM": text("%Y-%m-%d %I:%M:%S %p"),
    "month names": text("%d-%b-%Y %H:%M:%S"),
    "compact": text("%Y%m%d%H%M%S"),
    "date and time apart": text("%Y-%m-%d,%H:%M:%S", header="user,date,time,lat,lon"),
    "Movebank": text(header="individual-local-identifier,timestamp,location-lat,location-long"),
    "SNAP": text("%Y-%m-%dT%H:%M:%SZ", header="", row="{0}\t{1}\t{2}\t{3}\t99"),
    "TSMC2014": text("%a %b %d %H:%M:%S +0000 %Y", "", "{0}\tv\tc\tCafé\t{2}\t{3}\t-240\t{1}").encode("latin-1"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_same_shards(variant, read, clean):
    manifest, found = read(VARIANTS[variant])
    assert found == clean
    assert (manifest["rows_read"], manifest["dropped"]) == (len(ROWS), {})


def point_wkb(latitude, longitude):
    return b"\x01\x01\x00\x00\x00" + np.array([longitude, latitude], "<f8").tobytes()


TABLES = {
    "Arrow": pa.table(FRAME),
    "Polars": pl.from_pandas(FRAME),
    "scikit-mobility": FRAME.set_axis(["uid", "datetime", "lat", "lng"], axis=1),
    "categories": FRAME.astype({"user": "category"}),
    "zoned": FRAME.assign(time=FRAME.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").dt.as_unit("ns")),
    "epoch floats": FRAME.assign(time=[float(epoch(row[1])) for row in ROWS]),
    "trackintel": pa.table(
        {"user_id": FRAME.user, "tracked_at": FRAME.time, "geom": [point_wkb(*r[2:]) for r in ROWS]}
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_memory_gives_the_same_shards(kind, clean):
    assert prepared(TABLES[kind])[1] == clean


def test_compressed_and_partitioned_files_give_the_same_shards(read, clean, tmp_path):
    assert read(gzip.compress(text().encode()), "input.csv.gz")[1] == clean
    pq.write_to_dataset(pa.table(FRAME), tmp_path / "set", partition_cols=["user"])
    (tmp_path / "set" / "_SUCCESS").touch()
    assert prepared(tmp_path / "set")[1] == clean
    assert prepared(f"{tmp_path}/set/*/*.parquet")[1] == clean


def test_geolife_as_a_folder_and_as_a_zip(clean, tmp_path):
    with zipfile.ZipFile(tmp_path / "geolife.zip", "w") as archive:
        for user in USERS:
            body = text("%Y-%m-%d,%H:%M:%S", "", "{2},{3},0,492,39744.1,{1}", [r for r in ROWS if r[0] == user])
            archive.writestr(f"Geolife 1.3/Data/{user}/Trajectory/1.plt", ("title\n" * 6 + body).replace("\n", "\r\n"))
            archive.writestr(f"Geolife 1.3/Data/{user}/labels.txt", "Start Time\tEnd Time\tMode\n")
        archive.extractall(tmp_path)
    assert prepared(tmp_path / "geolife.zip")[1] == clean
    assert prepared(tmp_path / "Geolife 1.3")[1] == clean


def test_gpx_folders_and_their_points_without_a_time(clean, tmp_path):
    for user in USERS:
        point = '<trkpt lat="{2}" lon="{3}"><time>{1}</time></trkpt>'
        body = text("%Y-%m-%dT%H:%M:%SZ", "", point, [r for r in ROWS if r[0] == user]) + '<trkpt lat="1" lon="1"/>' * 5
        (tmp_path / user).mkdir()
        (tmp_path / user / "a.gpx").write_text(f'<gpx xmlns="urn:gpx"><wpt lat="2" lon="2"/><trk>{body}</trk></gpx>')
    manifest, found = prepared(tmp_path)
    assert found == clean
    assert manifest["dropped"] == {"GPX point without a time": 20}


def test_one_row_for_each_trip(read, clean):
    lines = [f"{a[0]},{a[1]},{b[1]},{a[2]},{a[3]},{b[2]},{b[3]}" for a, b in zip(ROWS[::2], ROWS[1::2], strict=True)]
    header = "bikeid,starttime,stoptime,start station latitude,start station longitude,end_lat,end_lng"
    found = read("\n".join([header, *lines]))[1]
    columns = ["user", "time_us", "cell", "part"]
    assert sorted(map(str, found.select(columns).to_pylist())) == sorted(map(str, clean.select(columns).to_pylist()))


def test_a_benchmark_of_places_in_separate_files(tmp_path):
    for name, days in (("train", range(4)), ("val", [4]), ("test", [5])):
        lines = [f"{u},{day - days[0]},poi{u},{1_600_000_000 + day * 86_400}" for u in "ab" for day in days]
        (tmp_path / f"city_{name}.csv").write_text("\n".join(["user,tid,poi_id,time", *lines]))
    manifest, found = prepared(tmp_path)
    assert manifest["split"] == "given"
    assert found["part"].to_pylist() == (["train"] * 4 + ["validation", "test"]) * 2
    assert len({cells[0] for cells in found["cell"].to_pylist()}) == 2


def test_bad_rows_are_counted_by_reason(read, clean):
    bad = [
        "7,,1,1",
        "7,soon,1,1",
        ",2020-12-09,1,1",
        "7,2020-12-09,,1",
        "7,2020-12-09,400,1",
        "7,2020-12-09,0,0",
        "7,1",
    ]
    manifest, found = read(text() + "\n".join([*bad, text(header="", rows=ROWS[:1])]), max_bad_share=0.2)
    assert found == clean
    assert manifest["dropped"] == {
        "missing or unreadable time": 2,
        "missing identifier": 1,
        "no position": 1,
        "coordinate out of range": 1,
        "at (0, 0)": 1,
        "wrong number of fields": 1,
        "duplicate row": 1,
    }
    assert manifest["rows_read"] == len(ROWS) + 8 == manifest["points"] + 8


def test_times_without_a_zone_take_the_flag_and_never_the_machine(read, clean, monkeypatch):
    monkeypatch.setenv("TZ", "America/Lima")
    assert read(text(lambda t: shifted(t, 9)), timezone="Asia/Tokyo")[1] == clean
    assert read(text(header="user,utc,lat,lon"), timezone="Asia/Tokyo")[1] == clean
    assert read(text(epoch), timezone="Asia/Tokyo")[1] == clean


@pytest.mark.parametrize("day", ["2020-10-25", "2020-03-29"])
def test_a_change_of_the_clocks_does_not_reorder_a_track(day, read):
    times = pd.date_range(f"{day} 00:00", periods=14, freq="11min", tz="UTC")
    rows = [("x", t.tz_convert("Europe/Paris"), 48.0, 2 + n / 100) for n, t in enumerate(times)]
    rows += [("x", *row[1:]) for row in ROWS[:12]]
    found = read(text(rows=ROWS + rows), timezone="Europe/Paris")[1].to_pylist()
    [track] = [row for row in found if len(row["cell"]) > 2]
    assert track["time_us"] == times.as_unit("us").asi8.tolist()
    assert track["longitude"] == sorted(track["longitude"])


EARLY = [row for row in ROWS if row[1].day <= 12]
REFUSED = {
    "day-first or month-first: pass --date_order": text("%d/%m/%Y %H:%M", rows=EARLY),
    "others only month-first": text(lambda t: f"{t:%d/%m/%Y}" if t.day % 2 else f"{t:%m/%d/%Y}"),
    "--latitude_column=lon --longitude_column=lat": text(row="{0},{1},-95.{1[8]},{2}"),
    "all fall in 1970": text(lambda t: t.day),
    "projected metres": text(row="{0},{1},5411000,452000"),
    "no latitude column.*'user', 'time', 'foo', 'lon'": text(header="user,time,foo,lon"),
    "no user column.*'who'": text(header="who,time,lat,lon"),
    "'uid' and 'user' could each be the user": text(header="uid,user,time,lat,lon", row="1,{0},{1},{2},{3}"),
    "is empty": "",
    "no rows of data": "user,time,lat,lon\n",
    "not a table": b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4,
    "not a table: no header": "Dear diary\n",
    "A line is over": "user,time,lat,lon" + "x" * 2**21,
    "quote is never closed": text().replace("NA,", '"NA,', 1),
    "rows are bad, most often: missing or unreadable time, such as '1.6E.09'": text(lambda t: "1.6E+09"),
    "zone EST, which can mean several": text("%Y-%m-%d %H:%M:%S EST"),
    "rounded identifiers": text().replace("007,", "3.56938E+14,"),
    "has one user": text(rows=ROWS[:12]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_safely_is_refused_with_its_cause(message, read):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


def test_a_truncated_file_is_refused(read):
    with pytest.raises(InputError, match="cut short"):
        read(gzip.compress(text().encode())[:-30], "input.csv.gz")
    with pytest.raises(InputError, match="cut short"):
        read(b"PAR1 and no more", "input.parquet")


def test_the_flag_that_a_refusal_names_settles_it(read, clean):
    expected = read(text(rows=EARLY))[1]
    assert read(text("%d/%m/%Y %H:%M:%S", rows=EARLY), date_order="day_first")[1] == expected
    assert read(text("%m/%d/%Y %H:%M:%S", rows=EARLY), date_order="month_first")[1] == expected
    assert read(text(header="who,time,lat,lon"), user_column="who")[1] == clean
    assert read(text("%Hh%M:%S on %j of %Y"), time_format="%Hh%M:%S on %j of %Y")[1] == clean
