# `make dist` makes a folder that runs on a machine with nothing but its GPU's driver.

.PHONY: dist
dist: $(BUILD)/bnnd
	deploy/make-dist.sh $< $(BUILD)/dist
