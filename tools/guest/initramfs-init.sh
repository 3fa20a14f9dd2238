#!/busybox sh
# shellcheck shell=dash
# Stacks the cached layers, read-only, under one in memory, and hands over to the run's boot.sh.
set -e
for module in /*.ko; do /busybox insmod "$module"; done
options=trans=virtio,version=9p2000.L,msize=512000
/busybox mkdir /image /devx /changes /new
/busybox mount -t 9p -o $options,cache=loose,ro image /image
/busybox mount -t 9p -o $options,cache=loose,ro devx /devx
# shellcheck source=/dev/null
. /devx/settings
/busybox mount -t tmpfs tmpfs /changes
/busybox mkdir /changes/upper /changes/work
# What the packages' scripts did is an archive, as only root could keep its owners and deletions in a folder.
if [ -n "$CONFIGURED" ]; then /busybox tar -xf "$CONFIGURED" --numeric-owner -C /changes/upper; fi
# Files belong to the host's user, whom a set-user-ID program would make of root.
/busybox mount -t overlay -o "nosuid,lowerdir=$LAYERS,upperdir=/changes/upper,workdir=/changes/work" overlay /new
/busybox mkdir -p /new/opt/devx /new/results /new/share /new/run/changes
/busybox mount -o move /devx /new/opt/devx
/busybox mount -o bind /changes/upper /new/run/changes
/busybox mount -t 9p -o $options results /new/results
exec /busybox switch_root /new /bin/sh /opt/devx/boot.sh
