# make asan  the C and C++ tests under AddressSanitizer, with leak detection   ONLY=REGEX
# make tsan  the same under ThreadSanitizer                                    ONLY=REGEX
#
# See docs/contributing/testing.md. Each builds the library and the tests again, under target/asan or target/tsan.

# With a target named, Cargo leaves build scripts and macros uninstrumented.
TRIPLE = $(shell rustc --print host-tuple)
SANITIZED = target/$*/cargo/$(TRIPLE)/sanitized
SANITIZED_BUILD = RUSTC_BOOTSTRAP=1 $(CARGO) build --locked --features faults --profile sanitized \
  --target $(TRIPLE) --target-dir target/$*/cargo

# Checks that are calls compile much sooner than checks in line.
asan_RUST := RUSTFLAGS="-Zsanitizer=address -Cforce-frame-pointers=yes \
  -Cllvm-args=-asan-instrumentation-with-call-threshold=0"

tsan_TOOLS := rust-src
# The standard library's locks are atomics, which the sanitizer sees only if that library is instrumented too.
tsan_RUST := RUSTFLAGS="-Zsanitizer=thread -Cdebug-assertions=no" CARGO_UNSTABLE_BUILD_STD=std \
  __CARGO_TESTS_ONLY_SRC_ROOT="$$CHECKOUT/target/tools/rust-library"

.PHONY: asan tsan

asan-library tsan-library: %-library:
	@$(NEED) $($*_TOOLS)
	$($*_RUST) $(SANITIZED_BUILD)
	@scripts/install $(SANITIZED) target/$*/install

# A report goes to a file, so that one from a child whose status nobody reads fails the run too.
asan tsan: %: %-library standin python-package
	@$(NEED) llvm-symbolizer $(if $(ONLY),,$(TEST_TOOLS))
	@$(CMAKE) -S ctests -B target/$*/ctests -DPACKAGE_DIR="$$CHECKOUT/target/$*/install" -DPROFILE=dev \
	  -DONLY="$$USER_ONLY" -DSANITIZER=$* -DRUST_LIBRARIES="$$(rustc --print target-libdir)"
	@$(CMAKE_BUILD) target/$*/ctests -j $(JOBS) --target chosen
	@ctests/sanitizers/run target/$*/reports ctest --test-dir target/$*/ctests -j $(JOBS) -R "$$USER_ONLY" \
	  --no-tests=error --timeout 900 --output-on-failure $(CTEST_FLAGS)
