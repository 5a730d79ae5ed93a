PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo install test test-slow campaign lint sync

demo: $(INSTALLED)
	@mkdir -p runs
	$(BIN)/papermill notebooks/submit.ipynb runs/demo.ipynb --log-output --no-progress-bar
	@echo "Notebook:   runs/demo.ipynb"

install: $(INSTALLED)

test: lint
	$(BIN)/pytest -n 2

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow

campaign: $(INSTALLED)
	$(BIN)/python tests/campaign.py

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The newer file of each pair wins.
sync: $(INSTALLED)
	$(BIN)/jupytext --sync $(sort $(patsubst %.ipynb,%.py,$(wildcard notebooks/*.py notebooks/*.ipynb)))

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	@touch $@
