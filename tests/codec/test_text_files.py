"""Users' text files, in the encodings that editors and shells save."""

import pytest

from odsbus._text_files import decode_text
from odsbus.transports.nats.cluster import parse_cluster
from odsbus.transports.nats.login import read_login
from odsbus.transports.security.secret_file import read_secrets

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def private_file(folder, data):
    path = folder / "secret"
    path.write_bytes(data)
    path.chmod(0o600)
    return path


def login_with(path):
    return read_login(parse_cluster(f"nats://127.0.0.1:1/a?token_file={path}"))


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_secret_is_read_as_it_was_typed(tmp_path, encoding, mark):
    data = f"{mark}Zürich\r\n".encode(encoding)
    assert decode_text(data) == "Zürich\r\n"
    assert login_with(private_file(tmp_path, data)) == {"token": "Zürich"}


def test_a_secret_in_a_code_page_is_refused_rather_than_garbled(tmp_path):
    with pytest.raises(ValueError, match="save the file as UTF-8") as refusal:
        login_with(private_file(tmp_path, "Zürich\n".encode("cp1252")))
    assert "rich" not in str(refusal.value)


def test_a_comment_in_a_code_page_does_no_harm(tmp_path):
    path = private_file(tmp_path, "# Zürich\nkey\n".encode("cp1252"))
    assert read_secrets(path, "odsbus keygen") == {2: "key"}


def test_leading_zeros_are_not_taken_for_a_wide_encoding():
    assert decode_text(bytes(9) + b"text") == "\0" * 9 + "text"
