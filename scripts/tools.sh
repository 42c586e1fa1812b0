# shellcheck shell=bash
# Installs the tools that tests and checks need, if they are missing. Source it from the repository's root.

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
venv=$target/venv

# The tests take several times as long unoptimised, which is more than optimising ringlane takes.
cargo_for_tests() {
    cargo "$1" --locked --config profile.dev.package.ringlane.opt-level=1 "${@:2}"
}

# In one call, so that the library and its unit tests are compiled side by side.
build_tests() {
    cargo_for_tests build --bins --examples --tests
}

apt_get() {
    local as_root=()
    if ((EUID != 0)); then as_root=(sudo); fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get "$@"
}

# Fails, with the package's name, where there is no apt.
apt_update_for() {
    if ! command -v apt-get >/dev/null; then
        echo "error: install $1 with your system's package manager, then run this again" >&2
        return 1
    fi
    apt_get update -qq
}

apt_install() {
    apt_update_for "$1"
    apt_get install -qq --no-install-recommends "$1"
}

# need_program PROGRAM DEBIAN_PACKAGE
need_program() {
    command -v "$1" >/dev/null || apt_install "$2"
}

# need_header FILE DEBIAN_PACKAGE
need_header() {
    [[ -e /usr/include/$1 ]] || apt_install "$2"
}

# need_venv DIRECTORY REQUIREMENTS
need_venv() {
    local directory=$1 wanted=$2 installed=$1/requirements.txt
    if cmp -s "$wanted" "$installed" && "$directory/bin/python" -c '' 2>/dev/null; then return; fi
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv --clear "$directory"
    "$directory/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$installed"
}

need_python_packages() {
    need_venv "$venv" tests/e2e/requirements.txt
}

# Apart from the others, since it needs an older confluent-kafka.
need_quix_streams() {
    need_venv "$target/quix" tests/e2e/quix/requirements.txt
}

# need_node_packages FOLDER PACKAGE: installs what tests/e2e/FOLDER/package.json lists, PACKAGE among it.
need_node_packages() {
    local wanted=tests/e2e/$1/package.json directory=$target/$1
    need_program node nodejs
    if cmp -s "$wanted" "$directory/package.json" && [[ -d $directory/node_modules/$2 ]]; then return; fi
    need_program npm npm
    rm -rf "$directory"
    mkdir -p "$directory"
    cp "$wanted" "$directory"
    npm install --prefix "$directory" --loglevel error --ignore-scripts --no-audit --no-fund
}

need_kafkajs() {
    need_node_packages kafkajs kafkajs
}

need_node_serializers() {
    need_node_packages schemaregistry @confluentinc/schemaregistry
}

need_console_linters() {
    need_node_packages console/lint @biomejs/biome
}

# Unpacked and not installed, since Debian's package would start a Prometheus server.
need_promtool() {
    local directory=$target/promtool
    export PATH=$PATH:$directory/usr/bin
    command -v promtool >/dev/null && return
    apt_update_for promtool
    mkdir -p "$directory"
    (cd "$directory" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; })
    dpkg-deb --extract "$directory"/prom*.deb "$directory"
}

# An S3 server. Debian has no package of it. Without it, the tests of the bucket are skipped, or fail in CI.
need_minio() {
    local directory=$target/minio installer
    if command -v minio >/dev/null || [[ -x $directory/bin/minio ]]; then return; fi
    for installer in micromamba mamba conda; do
        command -v $installer >/dev/null || continue
        rm -rf "$directory"
        $installer create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge \
            minio-server && return
    done
    echo "warning: the tests of the bucket need minio on the PATH, or micromamba, mamba or conda to install it" >&2
}

need_test_tools() {
    need_program cc build-essential
    need_program kcat kcat
    need_program ip iproute2
    need_program openssl openssl
    need_program java default-jdk-headless
    need_program mkfs.btrfs btrfs-progs
    need_program mkfs.xfs xfsprogs
    need_program chromium chromium
    need_program dpkg-shlibdeps dpkg-dev
    need_promtool
    need_minio
    need_python_packages
    need_kafkajs
    need_node_serializers
    need_quix_streams
}
