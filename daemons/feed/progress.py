"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(done: Callable[[], int], total: int | None) -> Iterator[None]:
    """Draws on stderr from its own thread, so that it does not slow the publishing loop."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("reports"), TimeElapsedColumn()
    progress = Progress(*columns, console=console)
    task = progress.add_task("", total=total)

    def draw() -> Progress:
        progress.update(task, completed=done())
        return progress

    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False):
        yield
