# docs/cluster.md documents these targets. `make submit ARGS="..."` passes ARGS to `foray train`.
PROVIDER ?=
SETTINGS ?= deploy/settings.yaml
export PROVIDER SETTINGS
# With exec, the signals that make forwards reach Python.
DEPLOY = exec $(BIN)/python -m deploy --provider "$$PROVIDER" --settings "$$SETTINGS"

.PHONY: cluster-up cluster-status dashboard submit fetch cluster-down image test-cluster

cluster-up cluster-status dashboard fetch: $(READY)
	@$(DEPLOY) $(@:cluster-%=%)

submit: $(READY)
	@$(DEPLOY) submit $(ARGS)

cluster-down: $(READY)
	@$(DEPLOY) $(if $(filter yes,$(DISCARD_RUNS)),--discard-runs) down

image: $(READY)
	@$(DEPLOY) --provider compose build

# Needs root, and the programs that .ci/install-tools installs.
test-cluster: $(READY)
	$(BIN)/pytest tests/deploy $(ARGS)
