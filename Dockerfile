# The `decklog` command with every operator. This file has not been built: no container engine was at hand.
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features aws

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/decklog /usr/local/bin/decklog
USER 65532:65532
ENTRYPOINT ["decklog"]
