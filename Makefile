PYTHON ?= python3
VENV ?= .venv
PIP_FLAGS ?= --constraint=constraints.txt
SITE ?= build/site
BIN := $(VENV)/bin
# The workers fill the cores, so more threads in each would only wait for one another.
PYTEST := TF_NUM_INTRAOP_THREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest \
	--numprocesses=auto --maxprocesses=4 --dist=worksteal $(PYTEST_FLAGS)

.PHONY: demo test quick lint docs tutorials gpu-check

demo: $(VENV)/installed
	$(BIN)/python -m scone_tf.train --gin_config=gin/demo.gin

test: $(VENV)/installed
	$(PYTEST) --durations=15

quick: $(VENV)/installed
	$(PYTEST) -m "not slow"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python -m sphinx -M html docs $(SITE) --fail-on-warning --fresh-env --quiet
	@echo "Open $(SITE)/html/index.html"

tutorials: $(VENV)/installed
	$(BIN)/python -m tests.manual.notebooks

gpu-check: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --editable ".[dev,gpu]"
	$(BIN)/python benchmarks/gpu_check.py $(GPU_CHECK_FLAGS)

$(VENV)/installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --editable ".[dev]"
	touch $@
