ARG BUILDER=rust:1.95-slim-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libcurl4-openssl-dev libssl-dev make pkg-config zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --features msk-iam --bin tidemark \
    && install -s target/release/tidemark /tidemark

FROM $BASE
# OpenSSL and zlib serve Kafka and Redis; libcurl fetches OAuth tokens.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcurl4 libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /tidemark /usr/local/bin/tidemark
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["tidemark"]
CMD ["run", "--listen=0.0.0.0:8080"]
