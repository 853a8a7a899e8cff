PYTHON ?= python3
VENV ?= .venv
DATA ?= shapes:
# A command to run pytest under, such as one that cuts it off from the network.
ISOLATE ?=
# Passed through the environment, so that the shell never reads a path as code.
export DEMO_DATA = $(value DATA)

CPP_FILES = $(wildcard registry/kernels/native/*.cc registry/kernels/native/*.h)
FUZZ_SECONDS ?= 3600

# `make quick` runs these, less the tests marked `slow`: those of every step, and a sample of each other package's.
QUICK_TESTS = tests/presets tests/test_docs.py tests/test_released.py tests/tools/commands/test_list_and_config.py \
	$(addprefix tests/registry/,augmenters decoders labels mixers orders schedules selectors core geometry test_*.py \
		codecs/test_jpeg_scans.py kernels/native/test_dispatch.py steps/test_hidden_randomness.py \
		sources/test_arrays.py sources/layouts/test_csv.py sources/records/test_webdataset.py) \
	$(addprefix tests/pipeline/,config adapters compiler/test_plugin_mistakes.py runtime/test_memory.py debug/test_preview.py)

PYTEST = $(ISOLATE) $(VENV)/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder
# Not with --quiet, which would hide the warnings from --strict too.
BUILD_SITE = $(VENV)/bin/mkdocs build --strict

.PHONY: demo docs fuzz lint quick test test-kernels

demo: $(VENV)/installed
	@$(VENV)/bin/python -m ginfeed.tools.demo --data="$$DEMO_DATA"

lint: $(VENV)/installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/clang-format --dry-run --Werror $(CPP_FILES) tests/fuzz/*.cc
	@# mypy and import-linter cannot follow the folders' mapping to one package, so they get a copy laid out as installed.
	@rm -rf build/typed && mkdir -p build/typed && cp -Rp pipeline build/typed/ginfeed && cp -Rp registry tools build/typed/ginfeed
	cd build/typed && $(abspath $(VENV))/bin/lint-imports --no-logo --no-cache ../../pyproject.toml
	$(VENV)/bin/mypy build/typed/ginfeed
	$(BUILD_SITE)

docs: $(VENV)/installed-test
	$(VENV)/bin/python docs/generate.py
	$(BUILD_SITE)

quick: lint
	$(PYTEST) -q -m "not slow" $(QUICK_TESTS)

test: lint
	$(ISOLATE) .ci/check-kernels $(VENV)/bin/python
	$(PYTEST) --durations=15

test-kernels: $(VENV)/installed-test
	$(ISOLATE) .ci/check-kernels $(VENV)/bin/python

fuzz: $(VENV)/installed
	mkdir -p build/fuzz/corpus && $(VENV)/bin/python tests/jpeg_support.py build/fuzz/corpus
	clang++ -std=c++17 -O2 -g $(CPPFLAGS) -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-Iregistry/kernels/native tests/fuzz/jpeg_window.cc registry/kernels/native/jpeg_*.cc -ljpeg -o build/fuzz/jpeg_window
	cd build/fuzz && ./jpeg_window -max_total_time=$(FUZZ_SECONDS) -max_len=8192 corpus

$(VENV)/installed-test: EXTRAS = [test]
$(VENV)/installed $(VENV)/installed-test: pyproject.toml setup.py $(CPP_FILES)
	$(PYTHON) -m venv $(VENV)
	@# The install succeeds even if the C++ does not compile, and an old library must not hide that.
	@rm -f registry/kernels/native/*.so
	$(VENV)/bin/pip install --quiet -e '.$(EXTRAS)'
	@touch $(VENV)/installed $@
