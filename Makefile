# Each target does all of its own set-up. ARGS passes flags on: make up ARGS="--port 9000"

PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, each of which would otherwise compile the same modules.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# `make bench` compares this checkout with release 0.1.0.
RELEASE_COMMIT := c9dc055
HAS_CHROMIUM := { test -n "$$TRIGA_CHROMIUM" || command -v chromium || command -v chromium-browser; } >/dev/null

.PHONY: up setup test pytest test-processes test-postgresql test-long test-gpu lint drills soak bench bench-gpu learning learning-fpga scheduler-weights constraints

up: .venv/.triga $(if $(findstring --fpga-emulator,$(ARGS)),.venv/.emulator)
	@exec $(BIN)/triga up $(ARGS)

setup: .venv/.triga

test: lint pytest

pytest: .venv/.browser
	$(PYTEST) $(IN_PARALLEL) $(ARGS)

test-processes: .venv/.browser
	$(PYTEST) $(IN_PARALLEL) -m processes $(ARGS)

test-postgresql: .venv/.browser
	TRIGA_TEST_DATABASE=postgresql $(PYTEST) $(IN_PARALLEL) --dist worksteal $(or $(ARGS),tests/webapp --ignore tests/webapp/scheduling)

test-long: .venv/.browser .venv/.cortex-m
	$(PYTEST) $(IN_PARALLEL) -m long --ignore tests/drills $(ARGS)

test-gpu: .venv/.dev
	$(PYTEST) tests/gpu $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	TRIGA_DATA_DIR=.mypy_cache/data $(BIN)/mypy
	$(BIN)/lint-imports

drills: .venv/.dev
	$(PYTEST) -m "" -v tests/drills $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench: .venv/.browser .venv-peers/.ready .release/.ready
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: .venv/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.gpu

learning: learning-fpga .venv/.tasks .venv-peers/.ready
	$(BIN)/python -m benchmarks.learning $(ARGS)

learning-fpga: .venv/.browser
	$(BIN)/python -m benchmarks.fpga_learning

scheduler-weights: .venv/.triga
	out=$$(mktemp -d) && $(BIN)/triga train examples/scheduling.yaml --env-module triga.scheduling_env --out $$out && \
		install -m 644 $$out/seed-1/policy.safetensors webapp/scheduling/task_graphs/ddqn.safetensors && rm -r $$out

# Pins what is installed now.
constraints: .venv/.dev
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.new
	mv constraints.new constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
		{ echo "Triga needs Python 3.11 or newer; name one with: make up PYTHON=python3.12" >&2; exit 2; }
	@$(PYTHON) -m venv .venv >/dev/null || \
		{ echo "$(PYTHON) cannot make a virtual environment; install its venv package (python3-venv on Debian)." >&2; exit 2; }

.venv/.triga: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e .
	@touch $@

.venv/.emulator: .venv/.triga
	$(BIN)/pip install -c constraints.txt -e '.[fpga-emulator]'
	@touch $@

# Most modules of these packages are never imported, and compiling them all is much of the install's time.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -c constraints.txt -e '.[dev]'
	@touch .venv/.triga $@

# Without Oclgrind, the tests that look for races in the GPU kernels skip.
.venv/.debian: | $(BIN)/pip
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		missing="$$($(HAS_CHROMIUM) || echo chromium) $$(command -v oclgrind >/dev/null || echo oclgrind)"; \
		[ "$$missing" = " " ] || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $$missing >/dev/null; }; fi
	@touch $@

# Without these, the tests that run an exported header on a Cortex-M skip.
.venv/.cortex-m: | .venv/.debian
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		{ command -v arm-none-eabi-gcc && command -v qemu-system-arm; } >/dev/null || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
			gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm >/dev/null; }; fi
	@touch $@

.venv/.browser: .venv/.dev .venv/.debian
	@$(HAS_CHROMIUM) || $(BIN)/playwright install chromium
	@touch $@

.venv/.tasks: benchmarks/tasks.txt | .venv/.dev
	$(BIN)/pip install -q -c constraints.txt -r benchmarks/tasks.txt
	@touch $@

.venv-peers/.ready: benchmarks/peers.txt benchmarks/tasks.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r benchmarks/peers.txt -r benchmarks/tasks.txt
	@touch $@

# The release has no dependencies of its own here, so that both sides run on the same PoCL and NumPy.
.release/.ready: | .venv/.dev
	rm -rf .release && mkdir -p .release/source
	git archive $(RELEASE_COMMIT) | tar -x -C .release/source
	$(BIN)/pip install -q --no-deps --no-build-isolation --target .release/packages .release/source
	rm -r .release/source
	@touch $@
