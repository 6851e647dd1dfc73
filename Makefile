# `make` builds build/bnnd. Each file under mk/ adds the targets of one concern.

BUILD ?= build
SANITIZE ?=
CFLAGS ?= -O2 -g
# Variants under build/, such as build/sanitized, take from here what is the same for them all.
SHARED_BUILD := $(if $(filter build/%,$(BUILD)),build,$(BUILD))
# Warnings are errors under the compiler that CI has. A newer one's must not stop a user's build.
ifeq ($(origin WERROR),undefined)
WERROR := $(if $(filter 12,$(shell $(CC) -dumpversion 2>/dev/null)),-Werror)
endif

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules

SERVER_PACKAGES := libmicrohttpd jansson sqlite3 zlib libxxhash icu-i18n icu-uc libarchive expat
INCLUDES := -Iinclude -I.
ALL_CPPFLAGS = $(INCLUDES) -D_GNU_SOURCE $(CPPFLAGS)
SANITIZE_FLAGS = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
ALL_CFLAGS = -std=c11 -Wall -Wextra $(WERROR) -Wshadow -Wstrict-prototypes -pthread -fopenmp-simd \
	$(SANITIZE_FLAGS) $(CFLAGS)
LIBRARY_LIBS := -lutf8proc -lm -ldl
SERVER_LIBS = $(shell pkg-config --libs $(SERVER_PACKAGES)) -lcsv -lreadstat

sources = $(sort $(shell find $(1) -name '*.c' -not -path '*/kernels/*' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

LIBRARY_SOURCES := $(call sources,device models infer)
SERVER_SOURCES := $(filter-out server/cli/main.c,$(call sources,server))

include mk/kernels.mk

.PHONY: all clean
all: $(BUILD)/bnnd

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

# device/, models/ and infer/ make a library that needs nothing of the server's.
$(BUILD)/libbnnd.a: $(call objects,$(LIBRARY_SOURCES)) $(KERNEL_OBJECTS)
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/libserver.a: $(call objects,$(SERVER_SOURCES))
	@rm -f $@
	@$(AR) rcs $@ $^

# The program counts its allocations against its memory budget: see server/base/allocations.c.
COUNTED := malloc calloc realloc reallocarray aligned_alloc posix_memalign strdup strndup free

$(BUILD)/bnnd: $(call objects,server/cli/main.c) $(BUILD)/libserver.a $(BUILD)/libbnnd.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $(COUNTED:%=-Wl,--wrap=%) $^ $(SERVER_LIBS) $(LIBRARY_LIBS) -o $@

clean:
	rm -rf $(BUILD)

include $(filter-out mk/kernels.mk,$(sort $(wildcard mk/*.mk)))
-include $(shell find $(sort $(BUILD)/obj $(SHARED_BUILD)/obj) -name '*.d' 2>/dev/null)
