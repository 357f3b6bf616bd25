# make gpu-kit        builds target/gpu-kit, to be copied to a machine with an NVIDIA GPU: see docs/gpu.md.
# make gpu-kit-check  tests the kit's runner, and rehearses each step on the stand-in.

KIT := target/gpu-kit
KIT_BUILD := target/ctests/$(PROFILE)

.PHONY: gpu-kit gpu-kit-check

gpu-kit: stage faults-lib standin python-package
	@$(NEED) pytorch python-peers
	@$(CMAKE) -S ctests -B $(KIT_BUILD) -DPACKAGE_DIR="$$CHECKOUT/$(STAGE)" -DPROFILE=$(PROFILE)
	@$(CMAKE_BUILD) $(KIT_BUILD)/cuda -j $(JOBS)
	@rm -rf $(KIT)
	@$(RUN) cmake --install $(KIT_BUILD)/cuda --component gpu-kit --prefix "$$CHECKOUT/$(KIT)" --strip >/dev/null
	@install -s -D $(STAGE)/lib/libstoker.so.1 $(KIT)/lib/libstoker.so.1
	@install -s -D $(STAGE)/bin/stoker $(KIT)/bin/stoker
	@install -s -D target/faults/libstoker.so.1 $(KIT)/faults/libstoker.so.1
	@echo $(PROFILE) >$(KIT)/profile
	@$(WITH_PACKAGE) -B ctests/gpu-kit/pack.py $(KIT)

gpu-kit-check: gpu-kit
	@$(NEED) nvrtc
	$(ISOLATED) PYTHONPATH="$$CHECKOUT/ctests/gpu-kit" target/tools/python/bin/python -B -m pytest --quiet \
	  ctests/gpu-kit/tests $(PYTEST_FLAGS)

test: gpu-kit-check
