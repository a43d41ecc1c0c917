PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
FROM_CONDA := micromamba create -y -q -c conda-forge -p
NPM_INSTALL := npm install --no-audit --no-fund --no-package-lock --loglevel error --prefix
FUZZ_SECONDS ?= 180
FUZZ_TARGETS ?= sse tags objects named pythonic custom chat messages responses ollama exact damage leads
FUZZ_API_TARGETS ?= codec-chat codec-messages codec-responses codec-ollama \
	translated-replies translated-requests rewrites ollama-requests ollama-replies
LLAMA_SERVER ?= $(CURDIR)/.llama/server/bin/llama-server
OLLAMA ?= $(CURDIR)/.llama/ollama/bin/ollama
GGUF ?= $(CURDIR)/.llama/smol.gguf
MAKE_GGUF := $(BIN)/python tests/support/real_gguf.py
MODEL ?= SmolLM3-3B
BFCL_VERSION := 2026.3.23
QUESTIONS := .llama/bfcl_eval-$(BFCL_VERSION)-py3-none-any.whl
WITH_SERVERS := LLAMA_SERVER="$(LLAMA_SERVER)" OLLAMA="$(OLLAMA)"
QUICK_AGENT_TESTS := test_run and (strict-llama-codex or no-tools-ollama-claude \
	or leak-llama-opencode or swallowed-ollama-codex)
# Open WebUI's packages for local embeddings, speech and OCR take several GB, and go unused.
WEBUI_UNUSED := accelerate|sentence-transformers|transformers|faster-whisper|rapidocr|opencv|einops|sentencepiece|pyarrow

.PHONY: test lint demo docs wheel bench bench-conversation bench-model fuzz soak
.PHONY: test-lowest test-llama test-servers test-agents test-agents-quick test-agents-more

# Many tests start a process, which would compile the package anew if bytecode were not kept.
test: $(VENV)/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist worksteal --cov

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
	$(BIN)/python -m benchmarks.burst

bench-conversation: $(VENV)/.dev $(LLAMA_SERVER) $(OLLAMA)
	$(WITH_SERVERS) $(BIN)/python -m benchmarks.conversation

# With URL, MODEL is a name on that server. Without, it is a SmolLM, which is fetched and started.
bench-model: $(VENV)/.dev $(QUESTIONS) $(if $(URL),,$(LLAMA_SERVER) .llama/$(MODEL).gguf)
	$(WITH_SERVERS) $(BIN)/python -m benchmarks.model --data $(QUESTIONS) --out .llama/bench-model \
		--model "$(MODEL)" $(if $(URL),--url "$(URL)",--weights .llama/$(MODEL).gguf) $(ARGS)

fuzz: $(VENV)/.fuzz
	for target in $(FUZZ_TARGETS); do \
		$(BIN)/python -m tests.stress.fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit; \
	done
	for target in $(FUZZ_API_TARGETS); do \
		$(BIN)/python -m tests.stress.fuzz_apis $$target -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

soak: $(VENV)/.base
	$(BIN)/python -m tests.stress.soak

test-lowest: LOWEST := $(VENV)/lowest
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n 's/^ *"\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check -r $(LOWEST)/pins.txt -e '.[dev]'
	PYTHONDONTWRITEBYTECODE= $(LOWEST)/bin/pytest -q -n 2 --dist worksteal

test-llama: $(VENV)/.dev $(LLAMA_SERVER) $(GGUF)
	LLAMA_SERVER="$(LLAMA_SERVER)" GGUF="$(GGUF)" $(BIN)/pytest -q -m llama tests/llama

test-servers: $(VENV)/.dev $(LLAMA_SERVER) $(OLLAMA)
	$(WITH_SERVERS) $(BIN)/pytest -q -m servers

test-agents: $(VENV)/.dev $(LLAMA_SERVER) $(OLLAMA) .agents/npm/.done .agents/webui/.done .agents/more/.done \
		.agents/frameworks/.done
	.ci/need "$${CHROMIUM:-chromium}" chromium fonts-dejavu-core
	$(WITH_SERVERS) $(BIN)/pytest -q -m agents tests/agents

test-agents-quick: $(VENV)/.dev $(LLAMA_SERVER) $(OLLAMA) .agents/npm/.done
	$(WITH_SERVERS) $(BIN)/pytest -q -m agents tests/agents -k '$(QUICK_AGENT_TESTS)'

test-agents-more: $(VENV)/.dev $(LLAMA_SERVER) .agents/more/.done
	$(WITH_SERVERS) $(BIN)/pytest -q -m agents tests/agents/test_more_agents.py

.agents/npm/.done: tests/agents/package.json
	.ci/need npm nodejs npm
	mkdir -p $(@D) && cp $< $(@D)
	$(NPM_INSTALL) $(@D)
	touch $@

# These need a newer Node.js and Python than a system may have. Those from PyPI pin their own
# dependencies, so each gets an environment to itself.
.agents/more/.done: HERE := $(CURDIR)/.agents/more
.agents/more/.done: $(wildcard tests/agents/more/*)
	rm -rf $(@D)
	$(FROM_CONDA) "$(HERE)" nodejs=22 python=3.12 uv $$(cat tests/agents/more/conda.txt)
	mkdir $(@D)/npm && cp tests/agents/more/package.json $(@D)/npm
	PATH="$(HERE)/bin:$$PATH" $(NPM_INSTALL) $(@D)/npm
	UV_TOOL_DIR="$(HERE)/pypi" UV_TOOL_BIN_DIR="$(HERE)/pypi-bin" xargs -n 1 \
		$(@D)/bin/uv tool install --quiet --python $(@D)/bin/python < tests/agents/more/pypi.txt
	touch $@

# The AI SDK needs a newer Node.js than a system may have.
.agents/frameworks/.done: HERE := $(CURDIR)/.agents/frameworks
.agents/frameworks/.done: tests/agents/frameworks/package.json tests/agents/frameworks/pypi.txt
	rm -rf $(@D)
	$(FROM_CONDA) "$(HERE)" nodejs=22 python=3.12 uv
	mkdir $(@D)/npm && cp $< $(@D)/npm
	PATH="$(HERE)/bin:$$PATH" $(NPM_INSTALL) $(@D)/npm
	$(@D)/bin/uv pip install --quiet --python $(@D) -r tests/agents/frameworks/pypi.txt
	touch $@

# Open WebUI does not run on Python 3.13, so it gets a Python of its own.
.agents/webui/.done: tests/agents/webui-requirements.txt
	rm -rf $(@D)
	$(FROM_CONDA) "$(CURDIR)/$(@D)" python=3.11 pip
	$(@D)/bin/pip install --quiet --disable-pip-version-check --root-user-action ignore --no-deps -r $<
	sed -n 's/^Requires-Dist: //p' $(@D)/lib/python3.11/site-packages/open_webui-*.dist-info/METADATA | \
		grep -vE 'extra ==|^($(WEBUI_UNUSED))' > $(@D)/needed.txt
	$(@D)/bin/uv pip install --quiet --python $(@D) -r $(@D)/needed.txt playwright
	touch $@

$(LLAMA_SERVER):
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set LLAMA_SERVER."; exit 2; }
	$(FROM_CONDA) "$(CURDIR)/.llama/server" 'llama.cpp=9222=cpu*'

$(OLLAMA):
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set OLLAMA."; exit 2; }
	$(FROM_CONDA) "$(CURDIR)/.llama/ollama" 'ollama=0.24.0=cpu*'

$(GGUF): | $(VENV)/.llama
	mkdir -p $(@D)
	$(MAKE_GGUF) HuggingFaceTB/SmolLM2-135M-Instruct $@.partial --type Q8_0 && mv $@.partial $@

.llama/SmolLM%.gguf: | $(VENV)/.llama
	mkdir -p $(@D)
	$(MAKE_GGUF) HuggingFaceTB/SmolLM$* $@.partial && mv $@.partial $@

$(QUESTIONS): | $(VENV)/.base
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --no-deps -d $(@D) \
		bfcl-eval==$(BFCL_VERSION)

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev $(VENV)/.fuzz $(VENV)/.llama: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) -e '.[$*]'
	touch $@
