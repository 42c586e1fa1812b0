#!/bin/sh
# Even a purge leaves the records, and the user that owns them.
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi
