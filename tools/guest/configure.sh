#!/bin/sh
# Runs the installation scripts of the packages that are unpacked, and writes what they changed to /share/changes.tar.
set -e
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true PATH=/usr/sbin:/usr/bin:/usr/lib/busybox
cd /
# No service is to start.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
# shellcheck disable=SC2016 # These are dpkg's variables.
dpkg-query --show --showformat '${db:Status-Status} ${binary:Package} ${Package} ${Architecture}\n' >/tmp/packages
while read -r state name package architecture; do
    script=/var/lib/dpkg/info/$name.preinst
    if [ "$state" = unpacked ] && [ -x "$script" ]; then
        DPKG_MAINTSCRIPT_NAME=preinst DPKG_MAINTSCRIPT_PACKAGE=$package DPKG_MAINTSCRIPT_ARCH=$architecture \
            "$script" install </dev/null || { echo "the preinst script of $package failed" >&2; exit 1; }
    fi
done </tmp/packages
# A package may conflict with one of the base, which stays.
dpkg --configure --pending --no-triggers --force-depends --force-breaks --force-unsafe-io
ldconfig
tar --create --file /share/changes.tar --directory /run/changes --exclude ./run/changes .
