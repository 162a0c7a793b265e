"""Each module here is a target: a new file is all that a new one takes.

`seeds()` lists sound inputs. `run(data)` raises if an invariant breaks, returns whether the input
was taken as sound, and depends on nothing but its input. `mutate(data, rng)` makes the changes that
edits of single bytes rarely do, since lengths around them must change too.
"""

import importlib
import pkgutil

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))
MAX_INPUT_BYTES = 8192


def load(name):
    return importlib.import_module(f"{__name__}.{name}")
