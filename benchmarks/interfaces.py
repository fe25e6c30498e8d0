"""Time each command and each Python function as a user calls it, on small and large simulated inputs."""

import dataclasses
import tempfile
from pathlib import Path

from benchmarks.awkward import INPUTS
from benchmarks.functions import CALLS
from benchmarks.measure import Failed, measure
from launch import command
from launch.__main__ import COMMANDS
from tulse_jax.api.options import Options
from tulse_jax.core.settings import Settings, setting
from tulse_jax.core.tables import write_tables


@dataclasses.dataclass(frozen=True)
class Cases(Settings):
    inputs: str = setting(",".join(INPUTS), "Shapes of input, with commas between.")
    points: str = setting("6400,640000", "Sizes, with commas between. Gowalla-D has 64,000 points.")
    interfaces: str = setting("command,function", "Either or both.")
    jobs: str = setting("", "Only the jobs whose names start with one of these, with commas between.")


def jobs(data: Path, work: Path) -> dict[str, dict]:
    """By name, whose first word is the command. Later jobs use what earlier ones trained."""
    split = {"input": data, "test_per_user": 2}
    output = {"input": data, "output": work / "output.parquet"}
    detecting: dict[str, dict] = {
        "train detector": {"input": data, "workdir": work / "detector", "model": "dummy_detector", "epochs": 1},
        "detect": output | {"workdir": work / "detector"},
    }
    common: dict[str, dict] = {
        "prepare": split | {"workdir": work / "prepared"},
        "export": {"workdir": work / "prepared", "output": output["output"]},
        "train evidence": split | {"workdir": work / "evidence", "model": "evidence"},
        "link": output | {"workdir": work / "evidence"},
        "train TULSE": split | {"workdir": work / "tulse", "model": "tulse", "epochs": 1},
        "compare": split | {"workdir": work / "compared", "models": "naive_bayes,svm"},
        "protect noise": output | {"mechanism": "noise"},
        "protect dummies": output | {"mechanism": "dummies"},
        "audit attacks": {"input": data, "workdir": work / "attacked", "folds": 2, "protections": False},
        "audit whole": {"input": data, "workdir": work / "audited", "folds": 2},
    }
    return common | (detecting if data.stem == "tracks" else {})


def timed(interface: str, name: str, flags: dict) -> str:
    words = [f"launch.{name}"] if interface == "command" else ["benchmarks.functions", name]
    try:
        return "{:.1f} s, {:.0f} MB".format(*measure(*words, **flags))
    except Failed as failure:
        return f"status {failure.status} after {failure.seconds:.1f} s: {str(failure).splitlines()[-1]}"


def job(options: Options) -> None:
    cases = options.pick(Cases)
    print(f"Slowest --help: {max(measure(f'launch.{name}', '--help')[0] for name in COMMANDS):.2f} s")
    print(f"A mistyped flag: {timed('command', 'train', {'epoch': 1})}")
    print("\n| Input | Points | Interface | Job | Took |\n|---|---|---|---|---|")
    for shape in cases.inputs.split(","):
        for points in map(int, cases.points.split(",")):
            for interface in cases.interfaces.split(","):
                with tempfile.TemporaryDirectory() as scratch:
                    write_tables([INPUTS[shape](points)], data := Path(scratch) / f"{shape}.csv")
                    for title, flags in jobs(data, Path(scratch)).items():
                        name = title.split()[0]
                        if title.startswith(tuple(cases.jobs.split(","))) and (interface == "command" or name in CALLS):
                            took = timed(interface, name, flags)
                            print(f"| {shape} | {points:,} | {interface} | {title} | {took} |", flush=True)


if __name__ == "__main__":
    command.Command(__doc__, (Cases,)).run(job)
