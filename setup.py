"""Compiles the per-message and per-packet modules. All metadata is in setup.cfg."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

FLAGS = os.environ.get("ODSBUS_CFLAGS", "-O3 -g0").split()  # `make fuzz` has others.


def compiled_modules() -> list[Extension]:
    """A module is compiled if it imports cython."""
    extensions = []
    for folder in ("odsbus", "transports", "daemons"):
        for path in sorted(Path(folder).rglob("*.py")):
            if "\nimport cython\n" in path.read_text(encoding="utf-8"):
                name = ".".join(path.with_suffix("").parts)
                name = name if folder == "odsbus" else f"odsbus.{name}"
                extensions.append(Extension(name, [str(path)], extra_compile_args=FLAGS))
    return extensions


setup(
    ext_modules=cythonize(
        compiled_modules(),
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "auto_pickle": False},
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
