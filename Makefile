PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
FUZZ_SECONDS ?= 180
FUZZ_TARGETS ?= sse tags objects named pythonic custom chat messages responses
LLAMA_SERVER ?= $(CURDIR)/.llama/server/bin/llama-server
OLLAMA ?= $(CURDIR)/.llama/ollama/bin/ollama
GGUF ?= $(CURDIR)/.llama/smol.gguf

.PHONY: test lint demo docs wheel bench fuzz soak test-llama test-servers

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --cov

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.base
	$(BIN)/toolmend demo

docs: $(VENV)/.dev
	$(BIN)/python -m tests.test_docs

# Builds the wheel, and runs the demo from it outside the checkout.
wheel: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build --quiet
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && cd "$$folder" && \
	$(abspath $(BIN))/python -m venv venv && \
	venv/bin/pip install --quiet --disable-pip-version-check -c "$(CURDIR)/constraints.txt" "$(CURDIR)"/dist/*.whl && \
	venv/bin/toolmend demo

bench: $(VENV)/.base
	$(BIN)/python -m benchmarks.proxy 'bare=$(BIN)/python -m benchmarks.bare {port} {upstream}'
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.stalls

fuzz: $(VENV)/.fuzz
	for target in $(FUZZ_TARGETS); do \
		$(BIN)/python -m tests.stress.fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

soak: $(VENV)/.base
	$(BIN)/python -m tests.stress.soak

test-llama: $(VENV)/.dev $(LLAMA_SERVER) $(GGUF)
	LLAMA_SERVER="$(LLAMA_SERVER)" GGUF="$(GGUF)" $(BIN)/pytest -q -m llama tests/llama

test-servers: $(VENV)/.dev $(LLAMA_SERVER) $(OLLAMA)
	LLAMA_SERVER="$(LLAMA_SERVER)" OLLAMA="$(OLLAMA)" $(BIN)/pytest -q -m servers

$(LLAMA_SERVER):
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set LLAMA_SERVER."; exit 2; }
	micromamba create -y -q -p "$(CURDIR)/.llama/server" -c conda-forge 'llama.cpp=9222=cpu*'

$(OLLAMA):
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set OLLAMA."; exit 2; }
	micromamba create -y -q -p "$(CURDIR)/.llama/ollama" -c conda-forge 'ollama=0.24.0=cpu*'

$(GGUF): | $(VENV)/.llama
	mkdir -p $(@D)
	$(BIN)/python tests/llama/make_gguf.py $@.partial && mv $@.partial $@

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev $(VENV)/.fuzz $(VENV)/.llama: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) -e '.[$*]'
	touch $@
