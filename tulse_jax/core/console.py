"""Everything that the library prints. Text from an input is never taken for markup."""

import contextlib
from collections.abc import Iterator

from rich import progress
from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(line: str) -> None:
    console.print(line)


def is_interactive() -> bool:
    return (console.is_terminal or console.is_jupyter) and not console.quiet


def progress_bar() -> progress.Progress:
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    return progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not is_interactive()
    )


@contextlib.contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    before = console.quiet
    console.quiet = before or quiet
    try:
        yield
    finally:
        console.quiet = before
