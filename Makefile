PYTHON ?= python3
BIN := .venv/bin
VLLM := .venv-vllm
# What vLLM's CUDA wheel needs to run on a CPU, with tests/vllm_cpu. On a GPU: make test-vllm ON_CPU=
ON_CPU ?= VLLM_TARGET_DEVICE=cpu VLLM_CPU_KVCACHE_SPACE=1 TRITON_INTERPRET=1 TORCHDYNAMO_DISABLE=1 \
	CUDA_VISIBLE_DEVICES= GLOO_SOCKET_IFNAME=lo

.PHONY: demo test test-families test-rest test-slow test-all test-processes test-nodes test-second-device test-gpu test-vllm lint docs install
demo: install
	$(BIN)/fpray demo

# In two halves side by side, as one pytest keeps only one core busy.
test: install
	$(MAKE) --jobs 2 --keep-going --output-sync test-families test-rest

test-families: install
	$(BIN)/pytest --quiet -m "not slow" tests/families

test-rest: install
	$(BIN)/pytest --quiet -m "not slow" --ignore tests/families --ignore tests/cluster/nodes

test-all: test test-slow

# Side by side, as each spends much of its time waiting for processes to start.
test-slow: install
	$(MAKE) --jobs 2 --keep-going test-processes test-nodes test-second-device

test-processes: install
	$(BIN)/pytest --quiet -m slow --ignore tests/cluster/nodes

test-nodes: install
	tests/cluster/nodes/sealed $(BIN)/pytest --quiet tests/cluster/nodes

# The GPU's code, on a device that computes on the CPU and refuses what CUDA refuses.
test-second-device: install
	FPRAY_DEVICE=second $(BIN)/pytest --quiet tests/gpu

# The same cases on a real GPU, and then its benchmarks. It needs no network.
test-gpu: install
	FPRAY_DEVICE=cuda HF_HUB_OFFLINE=1 $(BIN)/pytest --quiet tests/gpu
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu/throughput.py

# In an environment of its own, as vLLM pins torch and takes 9 GB. The first line fails where the tests would skip.
test-vllm: $(VLLM)/installed
	$(VLLM)/bin/python -c "import importlib.metadata as m; print('vLLM', m.version('vllm'))"
	$(ON_CPU) $(VLLM)/bin/pytest --quiet tests/models/language/test_backends.py tests/models/language/test_vllm.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/columns.py

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(VLLM)/installed: pyproject.toml tests/vllm_cpu/pyproject.toml
	test -x $(VLLM)/bin/pip || $(PYTHON) -m venv $(VLLM)
	$(VLLM)/bin/pip install --quiet uv
	$(VLLM)/bin/uv pip install --quiet --python $(VLLM)/bin/python --editable ".[vllm]" --editable tests/vllm_cpu pytest hypothesis
	touch $@
