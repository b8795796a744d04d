PYTHON ?= python3
BIN := .venv/bin

.PHONY: up test test-quick test-long test-real test-faults test-compose test-engines test-postgres fuzz lint lock benchmark benchmark-scale benchmark-reproducibility benchmark-popular benchmark-wheelhouse

# The environment is installed without bytecode, so the first process to import a module must be free to write it.
up: .venv/runnable  ## Run the whole service; the first start builds an example
	@PYTHONDONTWRITEBYTECODE= exec $(BIN)/wheelyard up --example $(ARGS)

test: .venv/installed  ## Every test but the long ones
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: .venv/installed  ## The quick tests, none of which runs a build
	$(BIN)/pytest -n 2 --dist worksteal -m "not sandbox and not slow and not long" $(ARGS)

test-long: .venv/installed  ## What is too slow for CI; it resumes, and ARGS takes --afresh, --any-commit and --minutes=N
	$(BIN)/pytest -p support.resuming -n 2 --dist worksteal -m long $(ARGS)

test-real: .venv/installed  ## Every real project, quick or long
	$(BIN)/pytest -m sandbox tests/builds/test_real_projects.py tests/builds/test_real_downloads.py $(ARGS)

test-faults: .venv/installed  ## 1,000 builds, while parts are killed, files are damaged and the disk fills up
	$(BIN)/pytest -m long -s tests/system/test_fault_run.py $(ARGS)

test-compose: .venv/installed  ## Brings docker-compose.yml up, and builds through it
	$(BIN)/pytest -m long -rP tests/system/test_compose.py $(ARGS)

test-engines: .venv/installed  ## Builds on Podman and a recent Docker, as root and rootless
	$(BIN)/pytest -m sandbox -rsP tests/system/test_engines.py $(ARGS)

test-postgres: .venv/installed  ## The API's tests, on PostgreSQL
	$(BIN)/pytest -n 2 --postgres tests/api $(ARGS)

FUZZ_SECONDS ?= 20
fuzz: .venv/installed  ## Each fuzzer for FUZZ_SECONDS; FUZZ_SEED picks other inputs
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/pytest -rPf --show-capture=stdout --timeout=0 tests/fuzz $(ARGS)

benchmark: .venv/peers/installed  ## The times in docs/speed.md; ARGS names some of its cases
	$(BIN)/python -m benchmarks.speed $(ARGS)

benchmark-scale: .venv/installed  ## Large installations beside small ones; see ARGS=--help
	$(BIN)/python -m benchmarks.scale $(ARGS)

benchmark-reproducibility: .venv/peers/installed  ## ARGS names some of the projects
	$(BIN)/python -m benchmarks.reproducibility $(ARGS)
	$(BIN)/python -m benchmarks.comparing

benchmark-popular: .venv/installed  ## The most downloaded native projects, with no recipe; see ARGS=--help
	@exec $(BIN)/python -m benchmarks.popular $(ARGS)

benchmark-wheelhouse: .venv/peers/installed  ## An application's requirements from source, beside fromager
	$(BIN)/python -m benchmarks.wheelhouse $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: .venv/installed  ## Pin the Python dependencies again; ARGS=--upgrade moves them on
	$(BIN)/uv pip compile $(COMPILE) pyproject.toml -o requirements/runtime.txt
	$(BIN)/uv pip compile $(COMPILE) pyproject.toml --group dev -c requirements/runtime.txt -o requirements/dev.txt
	$(BIN)/uv pip compile $(COMPILE) --group editable -c requirements/dev.txt -o requirements/editable.txt
	$(BIN)/uv pip compile $(COMPILE) --group peers -o requirements/peers.txt

COMPILE = --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate $(ARGS)

.venv/runnable: requirements/runtime.txt requirements/editable.txt pyproject.toml
	@$(PYTHON) scripts/make_venv.py .venv --only-to-run
	@touch $@

.venv/installed: requirements/dev.txt pyproject.toml
	@$(PYTHON) scripts/make_venv.py .venv
	@touch $@ .venv/runnable

.venv/peers/installed: requirements/peers.txt | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/peers
	$(BIN)/pip --python .venv/peers/bin/python install --quiet --require-hashes -r $<
	@touch $@
