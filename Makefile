# Each target installs what it needs first: see scripts/tools.

RUN_TOOLS = git postgres engine
TEST_TOOLS = git curl postgres tofu terraform terragrunt tflint trivy checkov conftest weed providers
CLUSTER_PACKAGES = buildah busybox-static containerd containernetworking-plugins debootstrap iproute2 iptables runc socat
WITH_TOOLS = PATH="$$PATH:$(CURDIR)/.tools/conda/bin:$(CURDIR)/.tools/postgres/bin"

# Tests spend most of their time waiting, so two cores carry four of them.
THREADS ?= 4

.PHONY: run demo test test-cloud test-cluster soak differential bench bench-scale lint queries tools check-deploy

run:
	@scripts/tools $(RUN_TOOLS)
	$(WITH_TOOLS) cargo run --locked -- serve

demo:
	@scripts/tools $(RUN_TOOLS)
	@cargo test --locked --test demo

test: tools
	cargo test --locked --no-fail-fast -- --test-threads $(THREADS)

test-cloud:
	@scripts/tools $(RUN_TOOLS) curl aws-provider cloud-providers moto
	TEST_PATIENCE=$${TEST_PATIENCE:-600} cargo test --locked --test cloud

# Needs root on Debian.
test-cluster:
	@scripts/tools $(RUN_TOOLS) providers kubernetes
	@dpkg --status $(CLUSTER_PACKAGES) >/dev/null 2>&1 || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends $(CLUSTER_PACKAGES); }
	cargo test --locked --test cluster --no-run
	scripts/test-image target/debug/terrace .tools/cluster/terrace.tar
	scripts/cluster .tools/cluster/terrace.tar cargo test --frozen --test cluster

soak:
	@scripts/tools $(RUN_TOOLS)
	cargo test --locked --release --test it soak::in_full -- --ignored --nocapture

differential: tools
	cargo test --locked --test it differential::in_full -- --ignored --nocapture

bench:
	@scripts/tools $(RUN_TOOLS) providers
	cargo bench --locked --bench against_the_engine

bench-scale:
	@scripts/tools git postgres terraform aws-provider moto
	cargo bench --locked --bench at_scale

lint:
	@scripts/tools shellcheck
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test demo --test cloud --test cluster -- -D warnings
	$(WITH_TOOLS) shellcheck .ci/run scripts/*

tools:
	@scripts/tools $(TEST_TOOLS)
	@scripts/engines

check-deploy:
	deploy/check

queries:
	scripts/queries
