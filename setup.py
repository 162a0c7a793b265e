"""Compiles the per-message and per-packet modules. All metadata is in setup.cfg."""

import os
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# `make fuzz` sets other flags.
FLAGS = os.environ.get("ODSBUS_CFLAGS", "-O2 -ftree-vectorize -fno-plt -g0").split()


def compiled_modules() -> list[Extension]:
    """A module is compiled if it imports cython."""
    return [
        Extension(path.removesuffix(".py").replace("/", "."), [path], extra_compile_args=FLAGS)
        # Unlike Path.rglob, glob follows the symbolic links in odsbus/.
        for path in sorted(glob("odsbus/**/*.py", recursive=True))
        if "\nimport cython\n" in Path(path).read_text(encoding="utf-8")
    ]


if __name__ == "__main__":  # Cython's worker processes may import this file.
    setup(
        ext_modules=cythonize(
            compiled_modules(),
            build_dir="build/cython",
            nthreads=os.cpu_count() or 1,
            compiler_directives={"language_level": 3, "auto_pickle": False},
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
