# make fuzz  runs each target for ten minutes: see tests/fuzz/README.md.          ONLY=TARGET FUZZ_SECONDS=N

FUZZ := target/fuzz
FUZZ_SECONDS ?= 600
FUZZ_TARGETS := $(or $(ONLY),$(notdir $(wildcard tests/fuzz/seeds/*)))
FUZZ_FLAGS ?= -max_len=1024 -timeout=20 -verbosity=0 -print_final_stats=1

.PHONY: fuzz fuzz-build

# The library's dependencies keep their versions, and Cargo adds libFuzzer's.
tests/fuzz/Cargo.lock: Cargo.lock
	cp $< $@

fuzz-build: tests/fuzz/Cargo.lock
	@$(NEED) c++
	$(RUN) RUSTC_WRAPPER="$$CHECKOUT/tests/fuzz/instrument" CARGO_TARGET_DIR="$$CHECKOUT/$(FUZZ)" \
	  $(CARGO) build --manifest-path tests/fuzz/Cargo.toml

fuzz: fuzz-build
	@for name in $(FUZZ_TARGETS); do \
	  echo "fuzzing $$name for $(FUZZ_SECONDS) s" && mkdir -p $(FUZZ)/corpus/$$name && \
	  $(ISOLATED) FUZZ_TARGET=$$name FUZZ_CORPUS=$(FUZZ)/corpus/$$name $(FUZZ)/debug/stoker-fuzz $(FUZZ_FLAGS) \
	    -max_total_time=$(FUZZ_SECONDS) -dict=tests/fuzz/dictionaries/$$name \
	    -artifact_prefix=tests/fuzz/findings/$$name- \
	    $(FUZZ)/corpus/$$name || exit; \
	done
