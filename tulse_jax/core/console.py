"""Everything that the library prints. Text from an input is never taken for markup."""

import contextlib
import threading
from collections.abc import Iterator

from rich import progress
from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_silencers = 0
_counting = threading.Lock()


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


def _count_silencers(change: int) -> None:
    global _silencers
    with _counting:
        _silencers += change
        console.quiet = _silencers > 0


@contextlib.contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    """The console is quiet while any thread is in such a block."""
    _count_silencers(+quiet)
    try:
        yield
    finally:
        _count_silencers(-quiet)
