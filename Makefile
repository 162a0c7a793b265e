PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
COMPILED := $(shell grep -rlx --include='*.py' 'import cython' odsbus transports daemons) \
            $(shell find odsbus -name '*.pxd')

.PHONY: demo test lint soak bench clean

demo: $(VENV)/installed
	$(BIN)/odsbus demo $(ARGS)

test: $(VENV)/dev
	$(BIN)/pytest -n $(JOBS) --dist loadfile $(ARGS)

# mypy cannot follow package_dir, so it reads the tree that build_py lays out.
lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed
	$(BIN)/python setup.py -q build_py --build-lib build/typed
	cd build/typed && $(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml \
	    --cache-dir $(CURDIR)/.mypy_cache -p odsbus

soak: $(VENV)/dev
	$(BIN)/python -m tests.simulation.soak $(ARGS)

bench: $(VENV)/dev
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info .mypy_cache .ruff_cache .pytest_cache .hypothesis
	find odsbus transports daemons -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/dev: setup.cfg setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ $(VENV)/installed
