"""Write a work folder's split as plain points, or draw the dayparting vectors of some places."""

from launch import command
from launch.groups import Export
from tulse_jax.core.errors import InputError


def job(values: command.Values) -> None:
    export = command.take(values, Export)
    command.required(export, "workdir", "output")
    from tulse_jax.api import outputs
    from tulse_jax.core import storage, tables
    from tulse_jax.data.shards import Dataset
    from tulse_jax.reporting import figures

    dataset = Dataset(storage.locate(export.workdir) / "data")
    if export.dayparting:
        from tulse_jax.reporting.linker_pictures import dayparting_figure

        outputs.check(export.output, endings=(".png",))
        try:
            places = [(float(y), float(x)) for y, x in (place.split(",") for place in export.dayparting.split("/"))]
        except ValueError:
            raise InputError("Write --dayparting as latitude,longitude/latitude,longitude.") from None
        figures.save(dayparting_figure(dataset, places), storage.locate(export.output))
    else:
        from tulse_jax.linking.outside import points_of

        outputs.check(export.output)
        tables.write_tables(points_of(dataset), export.output)
    print(f"Wrote {export.output}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (Export,), arguments)


if __name__ == "__main__":
    main()
