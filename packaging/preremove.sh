#!/bin/sh
# dpkg says "remove", and rpm the number of versions that will be left.
set -e
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
	systemctl disable --now kernelwatch.service
fi
