# docker build -t ringlane .
# docker run --security-opt seccomp=packaging/seccomp.json --ulimit memlock=67108864 -p 127.0.0.1:9092:9092 ringlane
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY benches benches
COPY examples examples
COPY src src
RUN cargo install --locked --path . --root /usr/local && strip /usr/local/bin/ringlane

FROM debian:bookworm-slim
RUN useradd --system --uid 900 --user-group ringlane && install -d -o ringlane -g ringlane -m 700 /var/lib/ringlane
COPY --from=build /usr/local/bin/ringlane /usr/local/bin/ringlane
USER 900
# Containers share the host's cores, so none is pinned.
ENV RINGLANE_LOG_DIRS=/var/lib/ringlane \
    RINGLANE_LISTENERS=PLAINTEXT://:9092 \
    RINGLANE_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092 \
    RINGLANE_ADMIN_LISTEN=:9644 \
    RINGLANE_CPUS=none
VOLUME /var/lib/ringlane
EXPOSE 9092 9644
HEALTHCHECK --interval=5s --timeout=3s \
    CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/9644 && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && head -1 <&3 | grep -q ' 200 '"]
ENTRYPOINT ["ringlane"]
CMD ["serve"]
