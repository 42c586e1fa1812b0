#!/usr/bin/env bash
# Builds the Debian package, and prints its path.
# Usage: packaging/deb/build.sh [BINARY [DIRECTORY]].
# By default it builds a release binary, and writes to target.
set -euo pipefail
umask 022
root=$(realpath "$(dirname "$0")/../..")
target=${CARGO_TARGET_DIR:-$root/target}
if (($# == 0)); then
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target"
fi
binary=${1:-$target/release/ringlane}
directory=${2:-$target}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/ringlane
share=$tree/usr/share
put() {
    install -D -m "$1" "$2" "$tree/$3"
}

install -D -s "$binary" "$tree/usr/bin/ringlane"
put 644 "$root/packaging/server.properties" etc/ringlane/server.properties
put 644 "$root/packaging/ringlane.service" usr/lib/systemd/system/ringlane.service
(cd "$root/docs" && find . -type f) | while read -r page; do
    put 644 "$root/docs/$page" "usr/share/doc/ringlane/$page"
done
install -D -m 644 -t "$share/ringlane" "$root"/packaging/{alerts.yml,grafana-dashboard.json}
"$binary" manual "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$binary" completions bash | put 644 /dev/stdin usr/share/bash-completion/completions/ringlane
"$binary" completions zsh | put 644 /dev/stdin usr/share/zsh/vendor-completions/_ringlane
"$binary" completions fish | put 644 /dev/stdin usr/share/fish/vendor_completions.d/ringlane.fish
for script in postinst prerm postrm; do
    put 755 "$root/packaging/deb/$script.sh" "DEBIAN/$script"
done
echo /etc/ringlane/server.properties >"$tree/DEBIAN/conffiles"

touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$tree/usr/bin/ringlane")
version=$("$binary" --version)
architecture=$(dpkg --print-architecture)
cat >"$tree/DEBIAN/control" <<CONTROL
Package: ringlane
Version: ${version#ringlane }
Architecture: $architecture
Maintainer: ${DEBEMAIL:-ringlane <root@localhost>}
Section: net
Priority: optional
Depends: ${libraries#shlibs:Depends=}, passwd
Recommends: ca-certificates
Installed-Size: $(du -sk "$tree" | cut -f1)
Description: durable message broker that speaks Kafka's protocol
 One binary with a thread for each core, on io_uring. By default an
 acknowledged record survives power loss.
CONTROL

package=$directory/ringlane_${version#ringlane }_$architecture.deb
mkdir -p "$directory"
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$package" >&2
echo "$package"
