# Build from the repository's root: docker build -f deploy/Dockerfile -t covey .
FROM rust:1-alpine3.22 AS build
# hadolint ignore=DL3018
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
RUN RUSTFLAGS="-C strip=symbols" cargo build --release --locked --bin covey

# The binary is static, so the image holds nothing else.
FROM scratch
COPY --from=build /src/target/release/covey /usr/local/bin/covey
USER 65532:65532
EXPOSE 7700/udp 7700/tcp 6379 7780
ENTRYPOINT ["/usr/local/bin/covey"]
CMD ["serve"]
