# make demo          build, and run examples/feed.cpp and train.cpp            DATA=DIR DEVICE=NAME EXAMPLE=workers
# make examples      only build examples, in target/examples                   EXAMPLE='serve generate'
# make test          every lint, and every test that needs no training framework
# make install       PREFIX=DIR DESTDIR=DIR
# make dist          an archive of the installed package, in target/dist
# make bench         side-by-side benchmarks                                   ONLY=SUITE[/ROWS] QUICK=1
# make ctest         only the C and C++ tests                                  ONLY=REGEX PROFILE=dev
# make pytest        only the Python package's tests                           ONLY=NAME PROFILE=dev
# make integrations  the tests with Lightning, Accelerate and Transformers     ONLY=NAME PROFILE=dev
# make generate      rewrite the generated header and docs
# make record        add what is new to the record of the interface            RELEASE=VERSION PROFILE=dev
#
# docs/contributing/testing.md has make asan, tsan, soak and fuzz.
#
# Each fetches the tools that it lacks: see scripts/need.py. Paths in rules are relative, and the user's own reach
# commands through the environment, so that any of them may hold spaces or quotes.

PREFIX ?= /usr/local
DATA ?= examples/data/digits
EXAMPLE ?= feed train
PROFILE ?= release
CARGO ?= cargo
PYTHON ?= python3
JOBS ?= $(shell nproc)

TEST_TOOLS := cmake c++ clang pkg-config cuda-headers openssl redis-server pocl nvrtc opencl-loader fashion-mnist
TEST_TOOLS += pytorch python-peers minilm go git openmpi
BENCH_TOOLS := cmake c++ tbb concurrentqueue readerwriterqueue boost lmdb pytorch fashion-mnist ccache frameworks

export USER_PREFIX := $(value PREFIX)
export USER_DESTDIR := $(value DESTDIR)
export USER_DATA := $(value DATA)
export USER_DEVICE := $(if $(filter command line,$(origin DEVICE)),$(value DEVICE))
export USER_ONLY := $(or $(value ONLY),.)
export CARGO_TARGET_DIR := $(CURDIR)/target
export CHECKOUT := $(CURDIR)

NEED := $(PYTHON) -B scripts/need.py
RUN := scripts/with-tools
ISOLATED := scripts/isolated
CMAKE := $(RUN) cmake --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF
CMAKE_BUILD := $(RUN) MAKEFLAGS=--no-print-directory cmake --build
STAGE := target/install/$(PROFILE)
PYTEST = -m pytest --quiet $(if $(ONLY),-k "$$USER_ONLY") $(PYTEST_FLAGS)
BUILT := target/$(if $(filter dev,$(PROFILE)),debug,release)
FOR_STABLE_ABI := PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1
PACKAGE_ENV := LD_LIBRARY_PATH="$$CHECKOUT/$(STAGE)/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
  $(ISOLATED) PYTHONPATH="$$CHECKOUT/python"
WITH_PACKAGE := $(PACKAGE_ENV) target/tools/python/bin/python

# The shell leaves the ~ in `make DATA=~/mnist` alone, unless it is bash.
expand_home = $$(case $$$(1) in "~"|"~/"*) printf %s "$$HOME$${$(1)\#"~"}";; *) printf %s "$$$(1)";; esac)

.NOTPARALLEL:
.PHONY: all library-release library-dev faults-lib install stage standin tools generate lint rust-test ctest test
.PHONY: python-package pytest integrations record dist examples demo bench bench-build clean

all: library-$(PROFILE)

library-release:
	$(CARGO) build --locked --release
	@CARGO="$(CARGO)" scripts/notices target/release

# Naming a test makes Cargo choose its dependencies' features as `cargo test` does, so that the two share one build.
library-dev:
	$(CARGO) build --features faults --lib --bins --test generated

faults-lib: library-dev
	@install -C -D target/debug/libstoker.so target/faults/libstoker.so.1

install: library-release
	scripts/install target/release "$$USER_DESTDIR$(call expand_home,USER_PREFIX)"

dist: library-release
	@scripts/dist target/release target/dist

stage: library-$(PROFILE)
	@scripts/install $(BUILT) $(STAGE)

standin:
	@$(NEED) cmake c++ cuda-headers
	@$(CMAKE) -S ctests/standin -B target/standin -DCUDA_INCLUDE_DIR="$$CHECKOUT/target/tools/cuda-include"
	@$(CMAKE_BUILD) target/standin --target standin_cublas

tools:
	@$(NEED) ruff mypy $(TEST_TOOLS)

generate:
	STOKER_REGENERATE=1 $(CARGO) check --no-default-features --features headers
	STOKER_REGENERATE=1 $(CARGO) test --features faults --test generated
	$(PYTHON) -B scripts/quote.py
	$(PYTHON) -B scripts/chart.py
	$(PYTHON) -B ctests/gpu-kit/table.py

record: stage python-package
	@$(NEED) c++ clang pytorch
	@$(WITH_PACKAGE) -B ctests/frozen/record.py $(STAGE) $(if $(RELEASE),--release $(RELEASE),--append)

python/stoker/_abi.py: include/stoker.h python/declare.py python/header.py
	@$(PYTHON) -B python/declare.py

# PyO3 needs no interpreter to build for the stable ABI.
python-package: python/stoker/_abi.py
	$(FOR_STABLE_ABI) $(CARGO) build --locked --package stoker-python --profile extension
	@install -C target/extension/lib_native.so python/stoker/_native.abi3.so

lint: python/stoker/_abi.py
	@$(NEED) ruff mypy pytorch python-peers
	$(CARGO) fmt --all --check
	$(CARGO) fmt --check --manifest-path benches/iceoryx2/Cargo.toml
	$(CARGO) fmt --check --manifest-path tests/fuzz/Cargo.toml
	$(CARGO) clippy --locked --all-targets --features faults -- -D warnings
	$(CARGO) clippy --locked --no-default-features --features headers -- -D warnings
	$(FOR_STABLE_ABI) $(CARGO) clippy --locked --package stoker-python -- -D warnings
	$(RUN) ruff format --check --quiet
	$(RUN) ruff check --quiet
	$(RUN) mypy

rust-test: tools standin faults-lib
	$(ISOLATED) $(CARGO) test --locked --features faults --no-fail-fast

ctest: stage faults-lib standin python-package
	@$(NEED) $(if $(ONLY),cmake c++ cuda-headers,$(TEST_TOOLS))
	@$(CMAKE) -S ctests -B target/ctests/$(PROFILE) -DPACKAGE_DIR="$$CHECKOUT/$(STAGE)" -DPROFILE=$(PROFILE) \
	  -DONLY="$$USER_ONLY"
	@$(CMAKE_BUILD) target/ctests/$(PROFILE) -j $(JOBS) --target $(if $(ONLY),chosen,all)
	@$(ISOLATED) ctest --test-dir target/ctests/$(PROFILE) -j $(JOBS) -R "$$USER_ONLY" --no-tests=error \
	  --timeout 900 --output-on-failure $(CTEST_FLAGS)

pytest: stage standin python-package
	@$(NEED) pytorch python-peers minilm pocl opencl-loader nvrtc
	@$(WITH_PACKAGE) $(PYTEST)

integrations: EXAMPLE := generate
integrations: examples python-package
	@$(NEED) frameworks zoo/distilgpt2
	@$(PACKAGE_ENV) GENERATE="$$CHECKOUT/target/examples/$(PROFILE)/generate" \
	  target/tools/frameworks/bin/python $(PYTEST) python/tests/integrations

test: lint rust-test ctest pytest

examples: stage
	@$(NEED) cmake c++
	@$(CMAKE) -S examples -B target/examples/$(PROFILE) -DCMAKE_BUILD_TYPE=Release -Dstoker_ROOT="$$CHECKOUT/$(STAGE)"
	@$(CMAKE_BUILD) target/examples/$(PROFILE) --target $(EXAMPLE)

demo: examples
	@for example in $(EXAMPLE); do \
	  $(RUN) XDG_CACHE_HOME="$$CHECKOUT/target/demo-cache" target/examples/$(PROFILE)/$$example \
	    "$(call expand_home,USER_DATA)" $${USER_DEVICE:+"$$USER_DEVICE"} || exit; \
	done

bench-build: stage python-package
	@$(NEED) $(BENCH_TOOLS)
	@# As pip does, so that a process's start does not include compiling the package.
	@$(RUN) target/tools/frameworks/bin/python -m compileall -q python/stoker
	@$(CMAKE) -S benches -B target/benches/$(PROFILE) -DPACKAGE_DIR="$$CHECKOUT/$(STAGE)" \
	  -DONLY="$$USER_ONLY" -DQUICK=$(QUICK)
	@$(CMAKE_BUILD) target/benches/$(PROFILE) -j $(JOBS)

bench: bench-build
	@$(ISOLATED) MAKEFLAGS=--no-print-directory cmake --build target/benches/$(PROFILE) --target run

clean:
	rm -rf target python/stoker/_native.*.so

-include ctests/gpu-kit/kit.mk
-include tests/fuzz/fuzz.mk
-include ctests/sanitizers/sanitizers.mk
-include ctests/soak/soak.mk
