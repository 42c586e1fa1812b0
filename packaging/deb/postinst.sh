#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

if ! getent passwd ringlane >/dev/null; then
    useradd --system --user-group --home-dir /var/lib/ringlane --shell /usr/sbin/nologin ringlane
fi
# Only the first time, so that an operator's own owners and modes stay.
if [ -z "$2" ]; then
    install -d -o ringlane -g ringlane -m 700 /var/lib/ringlane
    # Keys and secrets go here.
    install -d -o root -g ringlane -m 750 /etc/ringlane
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart ringlane.service
fi
