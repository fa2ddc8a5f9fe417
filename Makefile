# `make run ARGS="ppo --env CartPole-v1"` passes ARGS to `foray train`; `make test` to pytest.
ARGS ?=
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist worksteal
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-quick bench check setup pins

run: $(READY)
	$(BIN)/foray train $(ARGS)

test: $(READY)
	$(BIN)/pytest --ignore tests/deploy $(PARALLEL) $(ARGS)

test-quick: $(READY)
	$(BIN)/pytest --ignore tests/deploy $(PARALLEL) -m "not slow" $(ARGS)

bench: $(READY)
	$(BIN)/python benchmarks/compare.py $(ARGS)

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

$(READY): pyproject.toml constraints.txt .python-version
	scripts/setup
	touch $@

-include deploy/cluster.mk

# After a change of dependencies. Add ARGS=--upgrade to move the versions already pinned.
pins:
	scripts/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version $(file <.python-version) \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)
