# `make fuzz` runs each libFuzzer target tests/fuzz/fuzz_NAME.c for FUZZ_SECONDS, all at once.
# Only the parsers are compiled again, by clang; the rest comes from the plain build's libraries.

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 20
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

FUZZ_CFLAGS := -std=c11 -O1 -gline-tables-only -pthread -fno-sanitize-recover=all \
	-fsanitize=address,undefined,float-cast-overflow
FUZZED_SOURCES := $(filter-out server/tables/child.c,$(call sources,server/json server/tables server/predict)) \
	$(call sources,models/table models/rows models/encoding models/network models/operations) \
	$(addprefix server/fits/,fit.c reader.c file_format.c groups.c groups_summary.c npz.c) \
	$(addprefix server/base/,arena.c text.c timestamp.c) server/http/tensors.c server/jobs/spec.c \
	$(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c))

$(BUILD)/obj/%.fuzz.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(ALL_CPPFLAGS) $(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

# The objects come first, so that the libraries' own copies of them are left out.
$(BUILD)/fuzz/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.fuzz.o $(FUZZED_SOURCES:%.c=$(BUILD)/obj/%.fuzz.o) \
		$(BUILD)/libserver.a $(BUILD)/libbnnd.a
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $^ $(SERVER_LIBS) $(LIBRARY_LIBS) -o $@

.PHONY: fuzz fuzz-programs

fuzz-programs: all $(FUZZERS:%=$(BUILD)/fuzz/fuzz_%)

fuzz:
	@scripts/install-packages build fuzz
	@$(MAKE) $(IN_PARALLEL) --silent fuzz-programs
	@tests/fuzz/run $(BUILD) $(FUZZ_SECONDS) $(FUZZERS)
