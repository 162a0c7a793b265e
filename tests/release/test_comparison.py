"""The check of the surface passes additions, and fails what would break a user."""

from dataclasses import make_dataclass

import click
import pytest

from tests.release.surface.commands import describe_command
from tests.release.surface.comparison import breaches
from tests.release.surface.python import describe_value


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c=2: None, False),
        (lambda a, b=1, d=0, *, e=0, c=2: None, False),
        (lambda a=0, b=1, *, c=2: None, False),
        (lambda a, b=1: None, True),
        (lambda x, b=1, *, c=2: None, True),
        (lambda a, d=0, b=1, *, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_a_signature(later, breaks):
    released = describe_value("f", lambda a, b=1, *, c=2: None)
    assert bool(breaches(released, describe_value("f", later))) is breaks


@pytest.mark.parametrize(
    ("fields", "breaks"), [("ab", False), ("abc", False), ("ba", True), ("acb", True), ("a", True)]
)
def test_the_fields_of_a_class(fields, breaks):
    released, later = (describe_value("C", make_dataclass("C", one)) for one in ("ab", fields))
    assert bool(breaches(released, later)) is breaks


@pytest.mark.parametrize(("base", "breaks"), [(KeyError, False), (ValueError, True)])
def test_the_bases_of_an_error(base, breaks):
    released, later = (describe_value("E", type("E", (one,), {})) for one in (LookupError, base))
    assert bool(breaches(released, later)) is breaks


FILE, STORE = click.Argument(["file"]), click.Option(["--store", "-s"], envvar="STORE")


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        ([FILE, click.Argument(["more"], required=False), click.Option(["--new"]), STORE], False),
        ([STORE], True),
        ([FILE, click.Argument(["more"]), STORE], True),
        ([FILE, STORE, click.Option(["--new"], required=True)], True),
        ([FILE, click.Option(["--store"], envvar="STORE")], True),
        ([FILE, click.Option(["--store", "-s"])], True),
        ([FILE, click.Option(["--store", "-s"], envvar="STORE", is_flag=True)], True),
    ],
)
def test_a_command(later, breaks):
    released = describe_command("c", click.Command("c", params=[FILE, STORE]))
    current = describe_command("c", click.Command("c", params=later))
    assert bool(breaches(released, current)) is breaks
