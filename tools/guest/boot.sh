#!/bin/sh
# The guest's first process: brings the adapter up, runs the command, reports and stops.
export PATH=/opt/programs:/opt/devx/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/lib/busybox HOME=/root LANG=C.UTF-8
# shellcheck source=/dev/null
. /opt/devx/settings

mount_from_host() {
    mkdir -p "$2" && mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

prepare() (
    set -e
    mount -t sysfs sysfs /sys
    mount -t devtmpfs devtmpfs /dev
    mount -t debugfs debugfs /sys/kernel/debug
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs tmpfs /tmp
    mkdir /dev/shm /dev/pts /dev/hugepages /sys/fs/cgroup/command
    mount -t tmpfs tmpfs /dev/shm
    mount -t devpts devpts /dev/pts
    mount -t hugetlbfs hugetlbfs /dev/hugepages
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    # Pipes, so that the command can reopen its streams and any user can write to them.
    mkfifo -m 666 /dev/command-stdout /dev/command-stderr
    echo guest >/proc/sys/kernel/hostname
    ip link set lo up
    echo "$HUGE_PAGES" >/proc/sys/vm/nr_hugepages
    if [ "$(cat /proc/sys/vm/nr_hugepages)" != "$HUGE_PAGES" ]; then
        echo "the guest has no room for $HUGE_PAGES huge pages: give it more --memory" >&2
        exit 1
    fi
    mount_from_host logs /logs ro
    if [ -n "$HAS_SHARE" ]; then mount_from_host share /share cache=mmap; fi
    if [ -n "$HAS_PROGRAMS" ]; then mount_from_host programs /opt/programs cache=loose,ro; fi
    # Profile 0 spares every boot the 6,000 memory keys that the default one makes in advance.
    adapter-up prof_sel=0
    if [ -n "$HAS_PEER" ]; then
        # After the adapter, which is thus eth0. With no address it sends nothing of its own accord.
        modprobe virtio_net
        echo 1 >/proc/sys/net/ipv6/conf/eth1/disable_ipv6
        ip link set eth1 up
    fi
)

# The host sends the terminal's size once it is ready for the command, and again whenever that changes.
await_host() {
    for port in /dev/vport*p2; do exec 3<"$port"; done
    : >/results/ready
    read -r rows columns <&3
    while read -r new_rows new_columns; do stty -F /dev/pts/0 rows "$new_rows" cols "$new_columns"; done <&3 &
    exec 3<&-
}

run_command() (
    echo 0 >/sys/fs/cgroup/command/cgroup.procs
    chmod 666 /dev/stdin
    if [ -n "$HAS_SHARE" ]; then cd /share; else cd /root; fi || exit
    if [ -n "$TERMINAL" ]; then
        export TERM="$TERMINAL" SHELL=/bin/bash
        exec script --quiet --return --echo always --command "stty rows $rows cols $columns; . /opt/devx/command" /dev/null
    fi
    exec sh /opt/devx/command
)

mount -t proc proc /proc
prepare 2>>/results/stderr
# shellcheck disable=SC2181 # In a condition, `set -e` would have no effect.
if [ $? = 0 ]; then
    await_host
    cat /dev/command-stdout >>/results/stdout &
    stdout=$!
    cat /dev/command-stderr >>/results/stderr &
    stderr=$!
    # Input comes by a pipe with no name, which can be reopened after its end. Nothing waits for its writer.
    (cat /dev/vport*p1 &) | run_command >/dev/command-stdout 2>/dev/command-stderr
    status=$?
    # What it has left running would hold the pipes open.
    echo 1 >/sys/fs/cgroup/command/cgroup.kill
    wait $stdout $stderr
    echo $status >/results/status
fi
sync
# A reset ends QEMU, and does not wait for drivers as a power-off would.
echo b >/proc/sysrq-trigger
sleep 10
