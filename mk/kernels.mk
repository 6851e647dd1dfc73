# Each file FOLDER/kernels/NAME.c is one kernel, compiled for every SIMD path and every backend.

KERNEL_SOURCES := $(sort $(wildcard models/kernels/*.c infer/kernels/*.c))

SIMD_PATHS := baseline
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
SIMD_PATHS += avx2 avx512
endif
SIMD_FLAGS_avx2 := -mavx2 -mfma
SIMD_FLAGS_avx512 := -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprefer-vector-width=512
# Contraction makes FMAs. The two -fno flags let loops with sqrt and selects vectorise; neither
# changes a result.
KERNEL_CFLAGS := $(if $(SANITIZE),-O2,-O3) -ffp-contract=fast -fno-math-errno -fno-trapping-math

define simd_rule
$(BUILD)/obj/%.$(1).o: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(ALL_CPPFLAGS) $$(ALL_CFLAGS) $$(KERNEL_CFLAGS) $$(SIMD_FLAGS_$(1)) -DBNND_SIMD_NAME=$(1) -MMD -MP -c $$< -o $$@
endef
$(foreach path,$(SIMD_PATHS),$(eval $(call simd_rule,$(path))))

$(BUILD)/obj/%.kernel.o: %.c
	@mkdir -p $(@D)
	@{ echo '#include "bnnd/kernel.h"'; \
	  $(foreach p,$(SIMD_PATHS),echo 'extern const bnnd_cpu_kernel bnnd_cpu_$(*F)_$(p);';) \
	  echo 'const bnnd_kernel bnnd_kernel_$(*F) = {.name = "$(*F)", .cpu = {$(foreach p,$(SIMD_PATHS),&bnnd_cpu_$(*F)_$(p),)}};'; \
	} | $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -x c -c - -o $@

kernel_objects = $(foreach kind,kernel $(SIMD_PATHS),$(patsubst %.c,$(BUILD)/obj/%.$(kind).o,$(1)))
KERNEL_OBJECTS := $(call kernel_objects,$(KERNEL_SOURCES))
