# Targets that set a machine up before they build. Each then calls make again, as the first call
# read the Makefile when the compiler and the libraries may still have been missing.

VENV ?= build/venv
JOBS ?= $(shell nproc 2>/dev/null || echo 2)
# A -j that the user gave is passed on by make itself.
IN_PARALLEL = --no-print-directory --output-sync=target $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: setup-build setup-test setup-lint demo

setup-build:
	@scripts/install-packages build

setup-test:
	@scripts/install-packages build test
	@scripts/install-python $(VENV) tests/requirements.txt

setup-lint:
	@scripts/install-packages build test lint
	@scripts/install-python $(VENV) scripts/lint-requirements.txt

demo: setup-build
	@echo "Building $(BUILD)/bnnd"
	@$(MAKE) $(IN_PARALLEL) --silent all
	@examples/demo.sh $(BUILD)/bnnd
