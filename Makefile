PYTHON ?= python3
VENV ?= .venv
# Many tests mostly wait, so two cores serve four at a time.
JOBS ?= 4
BIN := $(VENV)/bin
COMPILED := $(shell grep -rlx --include='*.py' 'import cython' odsbus transports daemons) \
            $(shell find odsbus transports daemons -name '*.pxd')

TARGET ?= $(basename $(notdir $(wildcard tests/fuzz/targets/[a-z]*.py)))
SECONDS ?= 600
MEMORY_MB ?= 1024
FUZZ_LIB := build/fuzz/lib
FUZZ_CFLAGS := -O1 -gline-tables-only -fsanitize=fuzzer-no-link,address
ATHERIS = $(shell $(BIN)/python -c 'import atheris; print(atheris.path())')

.PHONY: bytecode demo check test lint soak check-processes fuzz bench clean

demo: $(VENV)/installed
	$(BIN)/odsbus demo --web $(ARGS)

# An install writes bytecode, and an editable one does not. Without it, every process starts slowly.
bytecode: $(VENV)/dev
	$(BIN)/python -m compileall -q odsbus transports daemons bench

# CONTRIBUTING.md says which tests this runs. The list of the slowest shows what to mark as slow.
check: lint bytecode
	$(BIN)/pytest --quick -q -r fE --durations 3 -n logical --dist loadfile $(ARGS)

test: bytecode
	$(BIN)/pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

soak: $(VENV)/dev
	$(BIN)/python -m tests.simulation.soak $(ARGS)

# Needs root, to make network namespaces.
check-processes: bytecode
	$(BIN)/python -m tests.checker --minutes 60 $(ARGS)

# A second copy of the package is built, with coverage and AddressSanitizer; -P lets it go before
# the one in this folder. Python's own allocator would hide the ends of objects from the sanitizer.
fuzz: $(VENV)/fuzz
	@command -v clang >/dev/null || { echo 'make fuzz needs clang: apt install clang' >&2; exit 1; }
	rm -f $$(find $(FUZZ_LIB) -name '*.py' 2>/dev/null)
	CC=clang LDSHARED='clang -shared' ODSBUS_CFLAGS='$(FUZZ_CFLAGS)' $(BIN)/python setup.py -q \
	    build_py --build-lib $(FUZZ_LIB) build_ext --build-lib $(FUZZ_LIB) --build-temp build/fuzz/objects
	for target in $(TARGET); do \
	    LD_PRELOAD=$(ATHERIS)/asan_with_fuzzer.so PYTHONMALLOC=malloc PYTHONPATH=$(FUZZ_LIB):. \
	    ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=16:malloc_context_size=0 \
	    $(BIN)/python -P -m tests.fuzz $$target $(SECONDS) $(MEMORY_MB) $(ARGS) || exit 1; \
	done

bench: $(VENV)/bench bytecode
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info .mypy_cache .ruff_cache .pytest_cache .hypothesis
	find odsbus transports daemons -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/pip install -q -e '.[web]'
	touch $@

$(VENV)/dev: setup.cfg setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ $(VENV)/installed

$(VENV)/bench: setup.cfg setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev,bench]'
	touch $@ $(VENV)/dev $(VENV)/installed

$(VENV)/fuzz: | $(VENV)/dev
	$(BIN)/pip install -q 'atheris >= 3'
	touch $@
