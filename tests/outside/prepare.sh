# shellcheck shell=bash
# Unpacks and builds the outside suites, once for each version. Source it after scripts/tools.sh.

suites=${target:?}/outside stand_ins=$PWD/tests/outside/stand-ins
readonly librdkafka_crate=rdkafka-sys@4.11.1 rust_crate=rdkafka@0.40.0
kafka_python=$(grep '^kafka-python==' tests/e2e/requirements.txt)

# once DIRECTORY VERSION FUNCTION: runs FUNCTION in a new DIRECTORY, unless that is there in this version.
once() {
    local directory=$suites/$1 version=$2 build=$3
    if [[ -f $directory/version && $(<"$directory/version") == "$version" ]]; then return; fi
    echo "preparing $version" >&2
    rm -rf "$directory"
    mkdir -p "$directory"
    # In the background, since a shell ignores failures inside a condition.
    (cd "$directory" && "$build") >"$directory.log" 2>&1 &
    wait $! || { tail -n 40 "$directory.log" >&2 && return 1; }
    echo "$version" >"$directory/version"
}

# unpack_crate NAME@VERSION [DIRECTORY]
unpack_crate() {
    (cd / && cargo info --quiet "$1")
    local sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"${1/@/-}"*)
    cp -r "${sources[0]}/${2:-}/." .
}

build_librdkafka() {
    unpack_crate $librdkafka_crate librdkafka
    ./configure --prefix="$PWD/installed" --enable-curl --disable-gssapi --disable-optimization --disable-debug-symbols
    make -j "$(nproc)" libs
    make -j "$(nproc)" -C tests build
}

build_kafka_python() {
    "${venv:?}/bin/pip" download --quiet --no-deps --no-binary kafka-python "$kafka_python"
    # The tests alone: the client is the one that is installed.
    tar --extract --strip-components 1 --wildcards --file ./*.tar.gz '*/test'
    cp -r "$stand_ins/kafka_python/." .
}

build_rust_rdkafka() {
    unpack_crate $rust_crate
    cp "$stand_ins/containers.rs" tests/utils/
    # Only the examples use these, and what starts a container.
    sed -i -E '/^\[dev-dependencies\.(async-std|chrono|clap|hdrhistogram|smol|testcontainers-modules)\]/,/^$/d' Cargo.toml
    cargo update rdkafka-sys --precise "${librdkafka_crate#*@}"
    make -C ../librdkafka install-subdirs
    PKG_CONFIG_PATH=$suites/librdkafka/installed/lib/pkgconfig CARGO_PROFILE_DEV_DEBUG=false \
        cargo test --target-dir target --no-run --features dynamic-linking --test '*'
}

need_librdkafka_suite() {
    need_program c++ build-essential
    need_header openssl/ssl.h libssl-dev
    need_header zlib.h zlib1g-dev
    need_header zstd.h libzstd-dev
    need_header rapidjson/document.h rapidjson-dev
    need_header "$(uname -m)-linux-gnu/curl/curl.h" libcurl4-openssl-dev
    once librdkafka "$librdkafka_crate with curl" build_librdkafka
}

need_kafka_python_suite() {
    once kafka-python "$kafka_python" build_kafka_python
}

need_rust_rdkafka_suite() {
    need_program pkg-config pkg-config
    once rust-rdkafka $rust_crate build_rust_rdkafka
}
