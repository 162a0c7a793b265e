"""The table [link], and the gateway's start."""

import pytest

from odsbus.daemons._service.config import ConfigError
from odsbus.daemons.link import settings
from odsbus.transports.datalink.sockets import KEYS
from tests.commands.helpers import run

HEAD = '[link]\nkey_file = "key"\nstate = "link.db"\n'
CLIENT = f'[[link.clients]]\nname = "A"\npublic_key = "{"ab" * 32}"\n'


def load(folder, text):
    KEYS.generate(folder / "key")
    (folder / "link.toml").write_text(text)
    return settings.load(folder / "link.toml", None)


def test_by_default_it_listens_on_loopback_and_a_client_may_do_nothing(tmp_path):
    loaded = load(tmp_path, HEAD + CLIENT)
    client = loaded.clients["A"]
    assert [str(one.listen) for one in loaded.links.values()] == ["127.0.0.1:7503"]
    assert client.subscribe == client.publish == client.invoke == client.services == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[link]\n", "link.key_file: it is missing"),
        (HEAD + "lease = 3", "did you mean lease_s"),
        (HEAD + 'modules = ["filter"]', "did you mean filtering"),
        (HEAD + 'preload = ["WX.>", "*.taf"]', "overlap"),
        (HEAD + CLIENT + CLIENT, "A comes twice"),
        (HEAD + CLIENT + CLIENT.replace('"A"', '"B"'), "the same public_key"),
        (HEAD + CLIENT + 'subscribe = ["a.>.b"]', "must be the last token"),
        (HEAD + CLIENT + 'services = ["wfs"]', "there are no services"),
        (HEAD + CLIENT + "security = 10", "from 0 to 9"),
        (HEAD + '[[link.links]]\nclass = "a"\nlisten = "tower:1"', "an address of this host"),
        (HEAD + '[[link.services]]\nname = "a"\nurl = "file:///a"', "http:// or https://"),
        (HEAD + '[[link.dictionaries]]\nname = "a"\nfile = "none"', "No such file"),
    ],
)
def test_a_fault_is_named(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path, text)


def test_a_second_gateway_on_the_same_state_is_refused(host, gateway):
    done = run(host, "link", "--config", gateway.config)
    assert (done.status, "another program has it open" in done.stderr) == (1, True)
