# docker build -t ringlane .
# docker run -p 127.0.0.1:9092:9092 ringlane
# It is faster on io_uring: add --security-opt seccomp=packaging/seccomp.json --ulimit memlock=67108864
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY benches benches
COPY examples examples
COPY src src
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# The other directories are those that Compose files for Kafka's images name in KAFKA_LOG_DIRS.
RUN useradd --system --uid 900 --user-group ringlane && \
    install -d -o ringlane -g ringlane -m 700 /var/lib/ringlane /var/lib/kafka/data /bitnami/kafka
COPY --from=build /usr/local/bin/ringlane /usr/local/bin/ringlane
# For a bucket or an identity provider behind HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# In a file, since variables would beat the one that an operator mounts in its place.
COPY packaging/container.properties /etc/ringlane/server.properties
USER 900
# Settings without log.dirs still keep their data in the volume.
WORKDIR /var/lib/ringlane
VOLUME /var/lib/ringlane
EXPOSE 9092 9644
HEALTHCHECK --interval=5s --timeout=3s \
    CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/9644 && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && head -1 <&3 | grep -q ' 200 '"]
ENTRYPOINT ["ringlane"]
CMD ["serve", "--config", "/etc/ringlane/server.properties"]
