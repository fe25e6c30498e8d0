"""A long job as named steps. Each one's result is kept, so that the job can resume, and a bar gives the time left."""

import contextlib
import datetime
import hashlib
import json
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from etils import epath
from rich import progress

from tulse_jax.core import storage
from tulse_jax.core.console import console, is_interactive, say, silenced

NAME_CHARACTERS = 44
"""They leave room for the bar on a narrow terminal."""


class Steps:
    def __init__(self, folder: epath.Path, identity: Any) -> None:
        """`identity` is all that the results depend on. Those of another job are not used."""
        self._folder = folder
        self._identity = json.dumps(identity, sort_keys=True)
        self._waiting: dict[str, float] = {}
        self._done_cost = 0.0
        self._done_seconds = 0.0
        columns = "{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), "{task.fields[left]}"
        self._bar = progress.Progress(
            *(progress.TextColumn(each, markup=False) if isinstance(each, str) else each for each in columns),
            console=console,
            transient=True,
            auto_refresh=False,
            disable=not is_interactive(),
        )

    def _path(self, name: str) -> epath.Path:
        return self._folder / f"{hashlib.sha256((self._identity + name).encode()).hexdigest()[:16]}.json"

    def _time_left(self) -> str:
        if not self._done_cost:
            return ""
        seconds = sum(self._waiting.values()) * self._done_seconds / self._done_cost
        return f"about {datetime.timedelta(seconds=round(seconds))} left"

    @contextlib.contextmanager
    def planned(self, costs: Mapping[str, float]) -> Iterator[None]:
        """The costs are in any one unit."""
        self._waiting = {name: cost for name, cost in costs.items() if not self._path(name).exists()}
        if finished := len(costs) - len(self._waiting):
            say(f"Resuming after {finished} of {len(costs)} steps.")
        total = sum(costs.values())
        with self._bar:
            self._task = self._bar.add_task("", total=total, left="")
            self._bar.advance(self._task, total - sum(self._waiting.values()))
            yield

    def result(self, name: str, compute: Callable[[], Any]) -> Any:
        """As JSON gives it back, with lists for arrays."""
        path = self._path(name)
        if name in self._waiting:
            left = self._time_left()
            self._bar.update(
                self._task,
                description=textwrap.shorten(name, NAME_CHARACTERS, placeholder="..."),
                left=left,
                refresh=True,
            )
            if not is_interactive():
                say(f"{name}{left and f' ({left})'}")
            started = time.monotonic()
            with silenced():
                text = json.dumps(compute(), default=lambda array: array.tolist())
            storage.make_private_folder(self._folder)
            with storage.write_whole(path) as file:
                file.write(text.encode())
            cost = self._waiting.pop(name)
            self._done_cost += cost
            self._done_seconds += time.monotonic() - started
            self._bar.advance(self._task, cost)
        with storage.damage_named(path, "Delete it."):
            return json.loads(path.read_bytes())

    def discard(self) -> None:
        if self._folder.exists():
            self._folder.rmtree()
