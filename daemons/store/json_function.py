"""Gives a store on PostgreSQL the function `as_json`, with which queries read a value."""

from odsbus.daemons._recording.database import Database

# PostgreSQL's operators refuse a whole JSON value if any text in it holds a NUL. Escaped
# backslashes are respelled first, so that one before "u0000" is not taken for the start of a NUL.
_FUNCTION = r"""CREATE FUNCTION as_json(text) RETURNS json LANGUAGE sql IMMUTABLE PARALLEL SAFE AS
    $$ SELECT replace(replace($1, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')::json $$"""


def add_json_function(database: Database) -> None:
    if database.is_postgres and database.run("SELECT to_regprocedure('as_json(text)')") == [
        (None,)
    ]:
        database.run(_FUNCTION)
