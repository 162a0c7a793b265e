"""Runs one target under atheris. `make fuzz` starts this, with the build that it needs."""

import argparse
import hashlib
import sys
from pathlib import Path
from random import Random

import atheris

from tests.fuzz import targets

_FOLDER = Path("build/fuzz")
_HANG_S = 30


def main():
    parser = argparse.ArgumentParser("make fuzz", description=__doc__)
    parser.add_argument("target", choices=targets.NAMES)
    parser.add_argument("seconds", type=int)
    parser.add_argument("memory_mb", type=int)
    parser.add_argument("more", nargs=argparse.REMAINDER, help="libFuzzer flags, inputs to replay")
    options = parser.parse_args()
    if min(options.seconds, options.memory_mb) <= 0:  # To libFuzzer, 0 means no limit.
        parser.error("SECONDS and MEMORY_MB must be above zero")
    with atheris.instrument_imports(include=["odsbus"], enable_loader_override=False):
        target = targets.load(options.target)
    if not Path(sys.modules["odsbus"].__file__).is_relative_to(_FOLDER.resolve()):
        parser.error("this odsbus was built without coverage and AddressSanitizer")
    arguments = [
        f"-max_total_time={options.seconds}",
        f"-rss_limit_mb={options.memory_mb}",
        f"-max_len={targets.MAX_INPUT_BYTES}",
        f"-timeout={_HANG_S}",
        f"-artifact_prefix={_FOLDER}/{options.target}-",
        "-len_control=0",  # It would cut the structured mutants short.
        "-entropic_scale_per_exec_time=1",  # A conversation with long waits is slow to play.
        "-detect_leaks=0",
        "-print_final_stats=1",
        "-print_funcs=0",
        *options.more,
    ]
    if all(argument.startswith("-") for argument in options.more):
        arguments.append(str(_seeded_corpus(options.target, target.seeds())))

    def mutate(data, max_size, seed):
        rng = Random(seed)
        if rng.random() < 0.5:
            return atheris.Mutate(data, max_size)
        return target.mutate(data, rng)[:max_size]

    print(f"Fuzzing {options.target}", file=sys.stderr)
    atheris.Setup([sys.argv[0], *arguments], target.run, custom_mutator=mutate)
    atheris.Fuzz()


def _seeded_corpus(name, seeds):
    """It is kept, so each run goes on from the last."""
    corpus = _FOLDER / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for data in seeds:
        (corpus / hashlib.sha1(data).hexdigest()).write_bytes(data)
    return corpus


main()
