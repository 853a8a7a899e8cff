PYTHON ?= python3
VENV ?= .venv
DATA ?= shapes:
# A command to run pytest under, such as one that cuts it off from the network.
ISOLATE ?=
# Passed through the environment, so that the shell never reads a path as code.
export DEMO_DATA = $(value DATA)

.PHONY: demo test

demo: $(VENV)/installed
	@$(VENV)/bin/python -m ginfeed.tools.demo --data="$$DEMO_DATA"

test: $(VENV)/installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	@# mypy cannot follow the folders' mapping to one package, so it gets a copy laid out as installed.
	@rm -rf build/typed && mkdir -p build/typed && cp -R pipeline build/typed/ginfeed && cp -R registry tools build/typed/ginfeed
	$(VENV)/bin/mypy build/typed/ginfeed
	$(ISOLATE) $(VENV)/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations=15

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -e .
	@touch $@

$(VENV)/installed-test: $(VENV)/installed
	$(VENV)/bin/pip install --quiet -e '.[test]'
	@touch $@
