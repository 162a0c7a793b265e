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

EXTRAS ?= metrics,web
MACHINE := $(shell uname -m)
WHEEL_WORK := $(CURDIR)/build/wheels/$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
WHEEL = $$(echo $(WHEEL_WORK)/repaired/*.whl)
PACKAGED := odsbus transports daemons idl examples pytest_odsbus.py setup.py setup.cfg pyproject.toml
COPY := tar -c --exclude '*.so' --exclude __pycache__ $(PACKAGED) tests bench docs stubs *.md LICENSE | tar -x -C
# Zig's C compiler comes from PyPI, and links against any version of glibc. Debian keeps one of
# Python's headers outside Python's own folder.
ZIG_CC := $(WHEEL_WORK)/tools/bin/python -I -m ziglang cc -target $(MACHINE)-linux-gnu.2.17 -idirafter /usr/include
# Some dependencies have no build for a glibc before 2.28.
PLATFORMS := $(foreach tag,2014 $(addprefix _2_,$(shell seq 17 28)),--platform manylinux$(tag)_$(MACHINE))

.PHONY: bytecode demo check test lint soak check-processes fuzz bench wheels check-wheel clean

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

# The wheel for $(PYTHON), and those of all that it needs with $(EXTRAS).
wheels: $(WHEEL_WORK)/built
	$(WHEEL_WORK)/tools/bin/pip download -q --only-binary :all: $(PLATFORMS) --dest $(WHEEL_WORK)/needed \
	    "$(WHEEL)[$(EXTRAS)]"
	mkdir -p wheels
	mv $(WHEEL_WORK)/needed/* wheels
	ls wheels/odsbus-*

# The demo runs from the installed wheel, with no other program on the PATH. The quick tests need
# the checkout's layout, so they run in a copy of it that has the wheel's compiled modules.
check-wheel: $(WHEEL_WORK)/built
	rm -rf $(WHEEL_WORK)/venv $(WHEEL_WORK)/tree
	$(PYTHON) -m venv $(WHEEL_WORK)/venv
	cd $(WHEEL_WORK) && PATH=$(WHEEL_WORK)/venv/bin && pip install -q --only-binary :all: "$(WHEEL)" \
	    && odsbus demo --seconds 5 >demo.txt
	grep -q 'runway .* RWY' $(WHEEL_WORK)/demo.txt
	$(WHEEL_WORK)/venv/bin/pip install -q --no-compile "$(WHEEL)[test]"
	mkdir $(WHEEL_WORK)/tree
	$(COPY) $(WHEEL_WORK)/tree
	cd $(WHEEL_WORK)/venv/lib/python*/site-packages && find odsbus -name '*.so' -exec cp {} $(WHEEL_WORK)/tree/{} ';'
	cd $(WHEEL_WORK)/tree && $(WHEEL_WORK)/venv/bin/pytest --quick -q -r fE -n logical --dist loadfile $(ARGS)

clean:
	rm -rf $(VENV) build wheels *.egg-info .mypy_cache .ruff_cache .pytest_cache .hypothesis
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

$(WHEEL_WORK)/tools/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile 'auditwheel >= 6' patchelf 'ziglang >= 0.17'
	touch $@

# It is built in a fresh copy, since setuptools would pack whatever an earlier build has left.
$(WHEEL_WORK)/built: $(shell find $(PACKAGED) -type f ! -name '*.so' ! -name '*.pyc') | $(WHEEL_WORK)/tools/installed
	cd $(@D) && rm -rf source plain repaired && mkdir source
	$(COPY) $(@D)/source
	CC='$(ZIG_CC)' LDSHARED='$(ZIG_CC) -shared -s' CFLAGS='-DNDEBUG -fwrapv' LDFLAGS= \
	    ZIG_GLOBAL_CACHE_DIR=$(@D)/zig ZIG_LOCAL_CACHE_DIR=$(@D)/zig \
	    $(@D)/tools/bin/pip wheel -q --no-deps --wheel-dir $(@D)/plain $(@D)/source
	PATH="$(@D)/tools/bin:$$PATH" auditwheel repair --plat manylinux_2_17_$(MACHINE) --only-plat \
	    --wheel-dir $(@D)/repaired $(@D)/plain/*.whl
	touch $@
