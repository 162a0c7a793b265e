"""The fuzz targets, run briefly and without atheris, so that they keep up with the code."""

from random import Random

import pytest

from tests.fuzz import targets

_MUTANTS = 20


@pytest.mark.parametrize("name", targets.NAMES)
def test_seeds_are_sound_and_their_mutants_break_no_invariant(name):
    target, rng = targets.load(name), Random(name)
    seeds = target.seeds()
    assert max(map(len, seeds)) <= targets.MAX_INPUT_BYTES
    assert [seed for seed in seeds if not target.run(seed)] == []
    assert not target.run(b"")
    mutants = [target.mutate(seed, rng) for seed in rng.choices(seeds, k=_MUTANTS)]
    assert len(set(mutants) - set(seeds)) > _MUTANTS / 2
    for mutant in mutants:
        target.run(mutant)
