# Each file tests/FOLDER/test_NAME.c or long_NAME.c is one Criterion program, linked with
# tests/support/. The end-to-end tests run under pytest, against the binary of the same build.

programs = $(patsubst %.c,$(BUILD)/%,$(sort $(shell find tests -name '$(1)')))
UNIT_PROGRAMS := $(call programs,test_*.c)
LONG_PROGRAMS := $(call programs,long_*.c)
# $(call test_files,jobs sweeps) finds test_jobs.py and test_sweeps.py.
test_files = $(foreach name,$(1),$(or $(shell find tests -name test_$(name).py),$(error No test_$(name).py)))

$(BUILD)/libsupport.a: $(call objects,$(wildcard tests/support/*.c))
	@mkdir -p $(@D); rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/tests/server/%: $(BUILD)/obj/tests/server/%.o $(BUILD)/libsupport.a $(BUILD)/libserver.a $(BUILD)/libbnnd.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -lcriterion $(SERVER_LIBS) $(LIBRARY_LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/libsupport.a $(BUILD)/libbnnd.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -lcriterion $(LIBRARY_LIBS) -o $@

$(BUILD)/tests/device/test_backends: $(call kernel_objects,$(wildcard tests/device/kernels/*.c))

# Without these options a sanitizer's report would not fail a Criterion test. PoCL, once loaded,
# replaces a thread's signal stack, which AddressSanitizer would then fail to free. Up to GCC 13,
# it also misreads a loaded library's thread-local storage now and then, and crashes at exit.
TEST_ENV += BNND_BINARY=$(abspath $(BUILD)/bnnd) BNND_BUILD=$(abspath $(BUILD)) \
	BNND_SHARED_BUILD=$(abspath $(SHARED_BUILD)) \
	ASAN_OPTIONS=abort_on_error=1:use_sigaltstack=0:intercept_tls_get_addr=0 \
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
PYTEST = $(TEST_ENV) $(VENV)/bin/python -m pytest -q -n $(JOBS) --dist loadfile $(PYTEST_FLAGS)

.PHONY: test test-sanitized test-sanitized-kernels test-simd test-long test-statistical test-programs test-unit test-e2e

# All that the tests run. Another file may add to it.
test-programs: all $(UNIT_PROGRAMS)

test-unit: test-programs
	@$(TEST_ENV) scripts/run-unit-tests $(UNIT_PROGRAMS)

test-e2e: test-programs
	@$(PYTEST) -m 'not (long or statistical or gpu or interop or installs or latest or cluster)'

test: setup-test
	@echo "Building $(BUILD)/bnnd and its tests"
	@$(MAKE) $(IN_PARALLEL) --silent test-programs
	@$(MAKE) --no-print-directory --keep-going -j1 test-unit test-e2e

test-sanitized:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitized SANITIZE=address,undefined

# Whole fits of generated tables, judged on fresh rows, and the calibration of the samplers.
test-statistical: setup-test
	@$(MAKE) $(IN_PARALLEL) --silent all
	@$(PYTEST) --dist load -m statistical

# The numerical tests again, on each SIMD path below the processor's best.
LOWER_SIMD_PATHS = baseline $(if $(shell grep -m1 -so avx512f /proc/cpuinfo),avx2)

test-simd: setup-test
	@$(MAKE) $(IN_PARALLEL) --silent all
	@for path in $(LOWER_SIMD_PATHS); do \
	  BNND_TEST_SIMD=$$path $(PYTEST) -m 'not long' \
	    $(call test_files,log_prob samplers predict_numerics) || exit; \
	done

# `make test-sanitized` instruments the kernels of the baseline path alone. This does all of them.
test-sanitized-kernels: setup-test
	@$(MAKE) $(IN_PARALLEL) --silent all BUILD=$(BUILD)/kernels SANITIZE=address,undefined \
	  SANITIZED_PATHS='$(SIMD_PATHS)'
	@$(TEST_ENV) BNND_BINARY=$(abspath $(BUILD)/kernels/bnnd) $(VENV)/bin/python -m pytest -q \
	  tests/infer/selftest/test_selftest.py -k each_path_of_the_cpu

test-long: setup-test test-serving test-simd test-sanitized-kernels
	@$(MAKE) $(IN_PARALLEL) --silent test-programs $(LONG_PROGRAMS)
	@$(TEST_ENV) scripts/run-unit-tests $(LONG_PROGRAMS)
	@$(PYTEST) -m 'long and not cluster'
	@$(MAKE) --no-print-directory test-threads THREADED_TESTS=large_states
	@$(MAKE) --no-print-directory test-cluster CLUSTER_TESTS='long and cluster'
