# Each target installs what it needs, and says so before it uses sudo.
#   PYTHON=python3.13               the interpreter of .venv; by default the system's
#   PYTEST_ARGS='tests/cli -x'      passed to pytest
#   DEMO_OUT=FOLDER                 for the demo's results; by default build/demo
#   UI_ARGS='--port 7400'           passed to `pinfold ui` by demo-ui
#   PINFOLD_TEST_IMAGE=NAME         an image for the Docker tests, in place of the one made here

BIN := .venv/bin

.PHONY: setup venv demo demo-ui test test-cluster test-hosts test-models test-agents test-projects soak fuzz endurance lint bench sweep docs surface
.NOTPARALLEL:

setup: venv
	@scripts/system-packages sandbox
	@scripts/allow-bwrap

venv:
	@scripts/make-venv

demo: setup
	scripts/clean-env python examples/demo.py $(DEMO_OUT)

# The browser needs your own home and display. The demo gives Pinfold an environment of its own.
demo-ui: setup
	$(BIN)/python examples/demo_ui.py $(UI_ARGS)

test: setup
	@scripts/system-packages tests
	@scripts/get-actionlint
	@scripts/get-acpx
	scripts/with-docker scripts/test-suite $(PYTEST_ARGS)

test-cluster: setup
	@scripts/system-packages tests
	scripts/with-cluster scripts/clean-env scripts/cluster-tests $(PYTEST_ARGS)

test-hosts: setup
	@scripts/system-packages hosts
	scripts/test-hosts $(PYTEST_ARGS)

test-models: setup
	scripts/test-models $(PYTEST_ARGS)

test-agents: setup
	@scripts/system-packages agents
	scripts/test-agents $(PYTEST_ARGS)

test-projects: setup
	@scripts/system-packages projects
	scripts/test-projects $(PYTEST_ARGS)

soak: setup
	scripts/with-docker scripts/clean-env env PYTHONPATH=tests python -m support.soak $(SOAK_ARGS)

fuzz: venv
	$(BIN)/uv pip install --quiet --python $(BIN)/python 'atheris>=3'
	scripts/clean-env env PYTHONPATH=tests python scripts/fuzz.py $(FUZZ_SECONDS)

endurance: setup
	scripts/clean-env python benchmarks/endurance.py $(ENDURANCE_ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: setup
	@scripts/system-packages bench
	@scripts/bench-peers
	scripts/with-docker scripts/clean-env python benchmarks/run.py $(BENCH_ARGS)

sweep: setup
	scripts/with-docker scripts/clean-env env PYTHONPATH=benchmarks python -m sweep $(SWEEP_ARGS)

docs: venv
	$(BIN)/python scripts/protocol_page.py docs/protocol.md
	$(BIN)/python -c 'import json, pinfold.patterns.definitions as p; print(json.dumps(p.pattern_json_schema(), indent=1))' \
		>docs/pattern.schema.json

surface: venv
	scripts/clean-env env PYTHONPATH=tests python -m support.surface
