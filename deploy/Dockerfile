# From the repository's root: docker build --file deploy/Dockerfile --tag terrace .

FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin terrace && cp target/release/terrace /terrace

FROM mambaorg/micromamba:2.3.2 AS tools
USER root
COPY deploy/image-tools.txt /image-tools.txt
# Runs may read /usr, so the tools find their libraries there from inside the sandbox.
RUN micromamba create --yes --prefix /usr/local/tools --override-channels --channel conda-forge --file /image-tools.txt

# conda-forge's Terragrunt calls itself `latest`, so Terrace could not check it against a required version.
FROM buildpack-deps:trixie-curl AS terragrunt
ARG TARGETARCH
ARG TERRAGRUNT_VERSION=1.0.6
WORKDIR /download
RUN release="https://github.com/gruntwork-io/terragrunt/releases/download/v${TERRAGRUNT_VERSION}" \
    && curl --fail --silent --show-error --location --remote-name-all \
        "${release}/terragrunt_linux_${TARGETARCH}" "${release}/SHA256SUMS" \
    && sha256sum --check --ignore-missing SHA256SUMS \
    && install --mode 755 "terragrunt_linux_${TARGETARCH}" /terragrunt

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/terrace terrace \
    && install --directory --owner terrace --group terrace --mode 700 /var/lib/terrace
COPY --from=tools /usr/local/tools /usr/local/tools
COPY --from=terragrunt /terragrunt /usr/local/tools/bin/terragrunt
COPY --from=build /terrace /usr/local/bin/terrace

ENV PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/tools/bin \
    CHECKPOINT_DISABLE=1 \
    TERRACE_DATA_DIR=/var/lib/terrace \
    TERRACE_LISTEN=0.0.0.0:4680
USER 10001:10001
WORKDIR /var/lib/terrace
VOLUME /var/lib/terrace
EXPOSE 4680
HEALTHCHECK CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:4680/healthz"]
# tini reaps what provisioners leave behind. It passes SIGTERM to Terrace alone, which lets applies finish.
ENTRYPOINT ["tini", "--", "terrace"]
CMD ["serve"]
