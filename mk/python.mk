# The checks of the Python client and the docs that are too slow for `make test`.

.PHONY: test-interop test-latest test-serving

# scikit-learn's estimator checks, and the examples of every page.
test-interop: setup-test
	@$(MAKE) $(IN_PARALLEL) --silent all
	@$(PYTEST) --dist load -m interop

# The client under the newest packages, ArviZ 1.x and Jupyter among them; the importers of
# PyTorch, Pyro and ONNX with their examples; gradients beside PyTorch's and JAX's; and
# posteriors beside NumPyro's.
# conda-forge has a PyTorch without the gigabytes of CUDA that PyPI's brings.
LATEST ?= $(SHARED_BUILD)/latest
$(LATEST)/installed: tests/requirements.txt mk/python.mk
	@command -v micromamba >/dev/null || { echo "This needs micromamba, for PyTorch." >&2; exit 1; }
	micromamba create -q -y -p $(abspath $(@D)) -c conda-forge python=3.12 pip pytorch-cpu pyro-ppl
	$(@D)/bin/pip install -q --root-user-action=ignore -r $< ipykernel ipywidgets numpyro onnx
	@touch $@

# Without these packages their tests would be passed over, so the import comes first.
test-latest: setup-build $(LATEST)/installed
	@$(MAKE) $(IN_PARALLEL) --silent all
	@$(LATEST)/bin/python -c 'import numpyro, onnx, pyro'
	@$(TEST_ENV) $(LATEST)/bin/python -m pytest -q -n $(JOBS) --dist loadfile -m 'not long' \
	  -k 'not test_docs or pyro or networks' tests/clients/python tests/docs \
	  $(call test_files,autograd ode_gradient beside_numpyro)
	@$(TEST_ENV) $(LATEST)/bin/python -m pytest -q -k numpyro tests/deploy/test_dist.py

# KServe's and MLServer's own clients. They are large, and their requirements conflict, so each gets
# an environment of its own.
SERVING := $(SHARED_BUILD)/serving
$(SERVING)/%/installed: mk/python.mk
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check $* jsonschema_rs pytest requests
	@touch $@

test-serving: setup-build $(SERVING)/kserve/installed $(SERVING)/mlserver/installed
	@$(MAKE) $(IN_PARALLEL) --silent all
	@for client in kserve mlserver; do \
	  $(SERVING)/$$client/bin/python -c "import $$client" && \
	  $(TEST_ENV) $(SERVING)/$$client/bin/python -m pytest -q -k $$client \
	    $(call test_files,serving_clients) || exit; \
	done
