import socket

import pytest

from odsbus.daemons._tracks.files import read_track_file


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a recording, from a file whose name gives nothing away."""

    def read(content, flights=None):
        path = tmp_path / "recording"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_track_file(path, flights)

    return read


@pytest.fixture
def decoder():
    """A listening socket, in the place of an SBS-1 decoder."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server
