PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
UNSLOTH := .venv-unsloth/installed
LAYER_INSTALL := .venv-unsloth/bin/python -m pip install --quiet --no-compile

# Python compiles what it imports, once. pip would compile every file, which takes minutes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-quick test-slow test-gpu campaign lint sync

demo: $(INSTALLED)
	@mkdir -p runs
	$(BIN)/papermill notebooks/submit.ipynb runs/demo.ipynb --log-output --no-progress-bar
	@echo "Notebook:   runs/demo.ipynb"

install: $(INSTALLED)

# Side by side, as mypy would leave a core idle.
test: $(INSTALLED)
	$(MAKE) --no-print-directory -j 2 lint test-quick

# Some tests wait for processes, so there is one more runner than the two cores that CI has.
test-quick: $(INSTALLED)
	$(BIN)/pytest -n 3 --dist worksteal

test-slow: $(INSTALLED) $(UNSLOTH)
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-gpu: $(INSTALLED)
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('No GPU found.')"
	$(BIN)/pytest -m gpu -s

campaign: $(INSTALLED)
	$(BIN)/python tests/campaign.py

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

sync: $(INSTALLED)
	$(BIN)/arckit sync

# Python's own pip resolves slowly.
$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --no-compile -r requirements.txt -e .
	@touch $@

# unsloth patches transformers and brings many packages, so it lies in a layer above .venv.
# Its declared torchvision cannot be imported beside a CPU-only torch, hence --no-deps.
$(UNSLOTH): $(INSTALLED) tests/unsloth/requirements.txt
	$(PYTHON) -m venv --clear --without-pip .venv-unsloth
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(echo .venv-unsloth/lib/*/site-packages)/layer.pth"
	$(LAYER_INSTALL) -r tests/unsloth/requirements.txt
	$(LAYER_INSTALL) --no-deps $$(grep -o 'unsloth[_a-z]*==[0-9.]*' pyproject.toml)
	@touch $@
