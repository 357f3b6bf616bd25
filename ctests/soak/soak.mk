# make soak  `make tsan`, the sweeps at full length, and then everything at once   SECONDS=600 SEED=1
# make soak-together  only that last part
#
# See docs/contributing/testing.md.

SECONDS := 600
SEED := 1

.PHONY: soak soak-sweeps soak-together

soak: tsan soak-sweeps soak-together

soak-sweeps:
	@$(NEED) $(TEST_TOOLS)
	@SOAK=1 $(MAKE) --no-print-directory ctest ONLY=sweep CTEST_FLAGS="--timeout 7200"

soak-together:
	@$(NEED) redis-server
	@SOAK_SECONDS=$(SECONDS) SOAK_SEED=$(SEED) $(MAKE) --no-print-directory ctest ONLY=^soak_ \
	  CTEST_FLAGS="--verbose --timeout $$(($(SECONDS) + 900))"
