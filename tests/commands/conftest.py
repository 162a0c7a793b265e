import pytest


@pytest.fixture(autouse=True)
def surroundings(site, monkeypatch):
    """No command finds a real bus or the user's terminal, and none may show a traceback."""
    monkeypatch.setenv("ODSBUS_SOCKET", f"{site.folder}/none.sock")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONUTF8", "1")
    for name in "COLUMNS", "LINES", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.setenv(name, "")  # Readline sets some behind the back of os.environ.
        monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    yield
    for process in site._processes:
        process.kill()
        assert "Traceback" not in process.stderr, process.stderr
        assert "Exception ignored" not in process.stderr, process.stderr
