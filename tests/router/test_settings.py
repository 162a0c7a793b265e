"""The table [router], router keys, and patterns."""

import itertools
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import odsbus
from odsbus._protocol.subjects import covers
from odsbus.daemons.router import keys, settings
from odsbus.daemons.router.command import router

PEER = "ab" * 32
GOOD = f"""
[router]
site = "tower"
key_file = "router.key"
listen = "[::1]"
[[router.peers]]
site = "approach"
public_key = "{PEER}"
import = ["WX.>", "WX.FRA"]
"""


@pytest.fixture
def load(tmp_path):
    keys.generate(tmp_path / "router.key")

    def written(text):
        (tmp_path / "odsbus.toml").write_text(text)
        return settings.load(tmp_path / "odsbus.toml", None)

    return written


def test_check_gives_the_public_key_that_keygen_printed(tmp_path):
    made = CliRunner().invoke(router, ["--keygen", str(tmp_path / "router.key")])
    (tmp_path / "odsbus.toml").write_text(GOOD)
    checked = CliRunner().invoke(router, ["--config", str(tmp_path / "odsbus.toml"), "--check"])
    assert (made.exit_code, checked.exit_code) == (0, 0)
    assert re.fullmatch("[0-9a-f]{64}\n", made.output)
    assert checked.output.endswith(f"site tower, public key {made.output}")


def test_what_is_left_out_has_its_default(load):
    chosen = load(GOOD)
    assert (str(chosen.listen), chosen.link_timeout_s) == ("[::1]:7502", 3)
    assert (chosen.peers[PEER].rules.imports, chosen.peers[PEER].rules.exports) == (("WX.>",), ())


def test_the_manual_s_files_are_good(load):
    page = (Path(__file__).parents[2] / "docs/routing.md").read_text()
    files = [re.sub("<what .*>", PEER, one) for one in re.findall("```toml\n(.*?)```", page, re.S)]
    tower, approach = (load(one).peers[PEER] for one in files)
    assert tower.rules == approach.rules.swapped()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("import", "imports", r"peers\[1\].imports: unknown key: did you mean import\?"),
        ('import = ["WX.>", "WX.FRA"]', "", "nothing may cross"),
        ('["WX.>", "WX.FRA"]', '"WX.>"', "import: it must be a list"),
        ("WX.FRA", "WX.>.x", "import: bad pattern 'WX.>.x': > must be the last token"),
        ("WX.FRA", "_ODS.>", "stay on their host"),
        ('"tower"', '"a@b"', "router.site: bad site"),
        ('site = "approach"', "", r"peers\[1\].site: it is missing"),
        (PEER, "odsbus-router-key-1 hush", r"public_key: it must be the 64 hex(?!.*hush)"),
        ('listen = "[::1]"', "", "connect: it is missing, and so is router.listen"),
        ("[::1]", "::1", "goes in brackets"),
        ("[::1]", "127.0.0.1:70000", "is not HOST or HOST:PORT"),
        ("[::1]", "7502", "is not HOST or HOST:PORT"),
        ("[::1]", "tower.example", "must be an address of this host"),
        ("router.key", "absent.key", "cannot read the key file"),
        ('import = ["WX', 'listen = "x"\nimport = ["WX', r"listen: it belongs under \[router\]"),
        ("listen =", 'export = [">"]\nlisten =', r"it belongs under \[\[router.peers\]\]"),
        (GOOD, GOOD + GOOD[GOOD.index("[[") :], "another peer has it"),
        (GOOD, "[daemon]", r"a router needs the table \[router\]"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(load, old, new, words):
    with pytest.raises(odsbus.Error, match=words):
        load(GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda path: path.chmod(0o640), "others can read"),
        (lambda path: path.write_text(path.read_text()[:-5]), "cut short"),
        (lambda path: path.write_text(path.read_text().replace("-1 ", "-2 ")), "a later release"),
        (lambda path: path.write_text(path.read_text().replace("router-", "")), "no bus key"),
        (keys.generate, "never overwritten"),
    ],
)
def test_a_bad_key_file_is_refused(tmp_path, change, words):
    assert keys.generate(tmp_path / "key") == keys.load(tmp_path / "key")
    with pytest.raises(odsbus.Error, match=words):
        change(tmp_path / "key")
        keys.load(tmp_path / "key")


SUBJECTS = [".".join(one) for n in (1, 2, 3, 4) for one in itertools.product("abc", repeat=n)]
patterns = st.lists(
    st.tuples(st.lists(st.sampled_from("ab*"), max_size=2), st.sampled_from("ab*>")).map(
        lambda parts: ".".join([*parts[0], parts[1]])
    ),
    max_size=4,
)


def matched(some):
    return {one for one in SUBJECTS if any(covers(its.encode(), one.encode()) for its in some)}


@given(patterns, patterns)
def test_common_patterns_match_just_what_both_lists_do(ours, theirs):
    both = odsbus.relay.common(ours, theirs)
    assert matched(both) == matched(ours) & matched(theirs)
    # Routers compare them, so they must come out the same from either end.
    assert both == odsbus.relay.common(theirs, ours) == odsbus.relay.common(both, ours)
