"""Write a work folder's split as plain points, or draw the dayparting vectors of some places."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import ExportFiles
from tulse_jax.core.errors import InputError
lazy from tulse_jax.api import outputs
lazy from tulse_jax.core import storage, tables
lazy from tulse_jax.data.shards import Dataset
lazy from tulse_jax.linking.outside import points_of
lazy from tulse_jax.reporting import figures, linker_pictures

COMMAND = command.Command(__doc__, (ExportFiles,))


def _places(text: str) -> list[tuple[float, float]]:
    try:
        return [
            (float(latitude), float(longitude))
            for latitude, longitude in (place.split(",") for place in text.split("/"))
        ]
    except ValueError:
        raise InputError("Write --dayparting as latitude,longitude/latitude,longitude.") from None


def job(options: Options) -> None:
    files, _ = command.take(options, ExportFiles, "workdir", "output")
    dataset = Dataset(storage.locate(files.workdir) / "data")
    if files.dayparting:
        outputs.check(files.output, endings=(".png",))
        figures.save(
            linker_pictures.dayparting_figure(dataset, _places(files.dayparting)), storage.locate(files.output)
        )
    else:
        outputs.check(files.output, workdir=files.workdir)
        tables.write_tables(points_of(dataset), files.output)
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
