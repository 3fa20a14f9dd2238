#!/bin/sh
# The guest's first process: brings the adapter up, runs the command, reports and stops.
export PATH=/opt/devx/bin:/usr/sbin:/usr/bin:/usr/lib/busybox HOME=/root LANG=C.UTF-8
export DEVX_TEST_DEVICE=mlx5_0 DEVX_TEST_RECORD=/results/commands.jsonl
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t debugfs debugfs /sys/kernel/debug
mount -t tmpfs tmpfs /tmp
mkdir /dev/shm && mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ip link set lo up
echo 4 >/proc/sys/vm/nr_hugepages
cd /root
if [ -e /opt/devx/has-share ]; then
    mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=mmap share /share && cd /share
fi

# Profile 0 spares every boot the 6,000 memory keys that the default one makes in advance.
if adapter-up prof_sel=0 2>>/results/stderr; then
    # Through pipes, so that the command can reopen its output and any user can write to it.
    { { sh /opt/devx/command </dev/null; echo $? >/tmp/status; } 2>&1 >&3 3>&- | cat >>/results/stderr; } 3>&1 |
        cat >>/results/stdout
    cp /tmp/status /results/status
fi
sync
# A reset ends QEMU, and does not wait for drivers as a power-off would.
echo b >/proc/sysrq-trigger
sleep 10
