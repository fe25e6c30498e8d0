import importlib
import importlib.metadata
import subprocess
import sys

import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import finish, flags, refusal, start

from launch import link, prepare, simulate, train
from launch.__main__ import COMMANDS
from tulse_jax.api.flags import PRESETS
from tulse_jax.core import tables


@pytest.mark.parametrize("preset", sorted(path.name for path in PRESETS.glob("*.flags")))
def test_a_preset_is_found_by_its_bare_name_and_can_be_overridden(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = train.COMMAND.parse([f"--flagfile={preset}", "--cell_meters=7"]).values
    assert values["dataset"]
    assert values["cell_meters"] == 7


def test_a_flagfile_as_people_save_it(tmp_path):
    (tmp_path / "inner.flags").write_text("--seed=3\n")
    text = '--input="my data.csv"  # A comment.\r\n\r\n--flagfile=inner.flags\r\n--nodates\r\n'
    (tmp_path / "outer.flags").write_text(text, "utf-8-sig")
    assert train.COMMAND.parse(["--flagfile", f"{tmp_path}/outer.flags"]).values == {
        "input": "my data.csv",
        "seed": 3,
        "dates": False,
    }


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (train, "--epoch=3", "Did you mean: epochs"),
        (train, "data.csv", "Stray argument"),
        (train, "--epochs=0", "at least 1"),
        (train, "--cell_meters=nan", "finite"),
        (train, "--model=magic", "one of tulse"),
        (train, "--timezone=Mars", "not a zone"),
        (train, "--flagfile=none.flags", "gowalla.flags"),
        (train, "", "Pass --input"),
        (train, "--flagfile=geolife.flags", "pass its path as --input"),
        (prepare, "--input=none.csv", "does not exist"),
        (prepare, "--epochs=3", "not a flag of this command"),
        (link, "--workdir=. --input=a.csv --output=b.csv", "no trained model"),
        (link, "--workdir=. --input=a.csv --output=a.csv", "would overwrite"),
        (link, "--workdir=. --input=a.csv --output=b.csv --gallery=", "--gallery is empty"),
        (link, "--workdir=. --input=a.csv --output=b.xls", "must end in"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(module, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(module, arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_the_commands_own_flags(name, capsys):
    importlib.import_module(f"launch.{name}").main(["--help"])
    shown = capsys.readouterr().out
    assert ("--output" in shown) != (name in ("train", "prepare", "compare", "audit"))
    assert ("--top_k=5" in shown) == (name == "link")


def test_help_gives_each_models_default(capsys):
    train.main(["--help"])
    assert "400 for tulse, tulam; 300 for tuler, tular; 1024 for maintul" in " ".join(capsys.readouterr().out.split())


def test_the_version_is_the_packages():
    assert finish(start("launch", "--version")).startswith(f"tulse-jax {importlib.metadata.version('tulse-jax')}+")


def test_reading_flags_imports_nothing_heavy():
    modules = ", ".join(f"launch.{name}" for name in COMMANDS)
    code = f"import sys, {modules}; print(sorted({{'jax', 'numpy', 'pyarrow', 'duckdb'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_simulate_prepare_and_link_as_commands(tulse, tmp_path):
    simulate.main(flags(output=tmp_path / "city.csv", users=3, points_per_user=80))
    assert "Rows: 240 read" in finish(
        start("launch", "prepare", *flags(input=tmp_path / "city.csv", workdir=tmp_path / "w"))
    )
    link.main(
        flags(workdir=tulse.workdir, input=tmp_path / "city.csv", output=tmp_path / "links.csv", top_k=2, pool=True)
    )
    links = pa.csv.read_csv(tmp_path / "links.csv")
    assert links.column_names[:4] == ["pseudonym", "rank", "user", "probability"]
    assert links["rank"].to_pylist() == [1, 2] * 3


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    tables.write_tables([pa.table({"user": ["=1+1", "@a", " +b", "-c", "-7", "007"]})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split("\n")[1:-1] == [
        '"\'=1+1"',
        '"\'@a"',
        '"\' +b"',
        '"\'-c"',
        '"-7"',
        '"007"',
    ]
