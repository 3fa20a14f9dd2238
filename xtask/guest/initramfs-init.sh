#!/busybox sh
# Mounts the cached tree, read-only under a layer in memory, and hands over to the run's boot.sh.
set -e
for module in /*.ko; do /busybox insmod "$module"; done
/busybox mkdir /image /changes /new
options=trans=virtio,version=9p2000.L,msize=512000
/busybox mount -t 9p -o $options,cache=loose,ro root /image
/busybox mount -t tmpfs tmpfs /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay -o lowerdir=/image,upperdir=/changes/upper,workdir=/changes/work overlay /new
/busybox mkdir -p /new/opt/devx /new/results /new/share
/busybox mount -t 9p -o $options,cache=loose,ro devx /new/opt/devx
/busybox mount -t 9p -o $options results /new/results
exec /busybox switch_root /new /bin/sh /opt/devx/boot.sh
