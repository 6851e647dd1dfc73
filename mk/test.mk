# Each file tests/FOLDER/test_NAME.c is one Criterion program, linked with tests/support/.

UNIT_SOURCES := $(sort $(shell find tests -name 'test_*.c' 2>/dev/null))
UNIT_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(UNIT_SOURCES))

$(BUILD)/libsupport.a: $(call objects,$(wildcard tests/support/*.c))
	@mkdir -p $(@D); rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/tests/server/%: $(BUILD)/obj/tests/server/%.o $(BUILD)/libsupport.a $(BUILD)/libserver.a $(BUILD)/libbnnd.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -lcriterion $(SERVER_LIBS) $(LIBRARY_LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/libsupport.a $(BUILD)/libbnnd.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -lcriterion $(LIBRARY_LIBS) -o $@
