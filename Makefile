BIN := .venv/bin
# The second --quiet hides pip's warnings. Errors still show.
INSTALL := $(BIN)/pip install --quiet --quiet --disable-pip-version-check

.PHONY: setup demo test test-slow lint

setup: .venv/.installed

# torch goes first and alone, so that no other package's range chooses its build.
.venv/.installed: pyproject.toml constraints.txt .python-version
	@sh scripts/create_venv.sh $(PYTHON)
	@echo "Installing into .venv. The first time, this downloads about 3 GB."
	@$(INSTALL) $$(grep '^torch==' constraints.txt)
	@$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: setup
	$(BIN)/deepergcn train sweep=demo out=runs/demo
	$(BIN)/deepergcn report runs/demo

# The two test processes share the cores, where OpenMP threads that spin would slow each other tenfold.
test test-slow: export OMP_WAIT_POLICY := passive

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
