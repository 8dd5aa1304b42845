#!/bin/sh
# An upgrade restarts a running agent. A first install starts none, since it has no endpoint yet.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart kernelwatch.service
fi
