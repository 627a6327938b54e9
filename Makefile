PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/ready

.PHONY: run test test-windows app lint wheel-check bench fuzz monkey kernels catalogue qt-libraries

run: $(READY) qt-libraries
	$(BIN)/tensorloupe $(FILES)

test: $(READY)-dev qt-libraries
	$(BIN)/python -m pytest $(ARGS)

test-windows:
	$(PYTHON) scripts/wine.py -m pytest --timeout 600 $(ARGS)

app: qt-libraries
	$(PYTHON) scripts/app/build.py

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(READY)-dev qt-libraries
	$(BIN)/python scripts/check_wheel.py

bench: $(READY)-dev qt-libraries
	$(BIN)/python tests/benchmarks/run.py $(ARGS)

fuzz: $(READY)-dev
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python tests/fuzz/run.py $(ARGS)

monkey: $(READY)-dev qt-libraries
	$(BIN)/python tests/fuzz/monkey.py $(ARGS)

kernels: $(READY)-dev
	$(BIN)/python -m tensorloupe.engine.kernels.compiler --translate

# torchvision pins its own torch, so the four libraries get an environment of their own.
catalogue: $(READY)-dev
	$(PYTHON) -m venv build/catalogue/.venv
	build/catalogue/$(BIN)/python -m pip install --quiet --upgrade torchvision timm diffusers transformers scipy msgspec
	build/catalogue/$(BIN)/python -m pip install --quiet --no-deps --editable .
	build/catalogue/$(BIN)/python scripts/catalogue/loading.py
	build/catalogue/$(BIN)/python scripts/catalogue/build.py build/catalogue/samples $(ARGS)
	$(BIN)/python scripts/catalogue/pack.py build/catalogue/samples
	$(BIN)/python scripts/configs/build.py

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python scripts/install_torch.py
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

qt-libraries:
	@sh scripts/qt-libraries.sh
