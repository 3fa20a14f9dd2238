# shellcheck shell=bash
# Linux's NVMe over Fabrics, as target and as host, with a disk in memory behind it.

NVME_NAME=nqn.2014-08.org.example:guest
NVME_SUBSYSTEM=/sys/kernel/config/nvmet/subsystems/$NVME_NAME
NVME_PORT=/sys/kernel/config/nvmet/ports/1

# nvme_up PROTECTED: serves NVME_DISK and connects to it; with 1, under T10-DIF.
nvme_up() {
    modprobe --all nvmet-rdma nvme-rdma || return
    mountpoint --quiet /sys/kernel/config || mount -t configfs configfs /sys/kernel/config || return
    mkdir "$NVME_SUBSYSTEM" "$NVME_SUBSYSTEM/namespaces/1" "$NVME_PORT" &&
        echo 1 >"$NVME_SUBSYSTEM/attr_allow_any_host" &&
        echo "$1" | tee "$NVME_SUBSYSTEM/attr_pi_enable" >"$NVME_PORT/param_pi_enable" &&
        echo -n "$NVME_DISK" >"$NVME_SUBSYSTEM/namespaces/1/device_path" &&
        echo 1 >"$NVME_SUBSYSTEM/namespaces/1/enable" &&
        echo rdma >"$NVME_PORT/addr_trtype" && echo ipv4 >"$NVME_PORT/addr_adrfam" &&
        echo "$ADDRESS" >"$NVME_PORT/addr_traddr" && echo 4420 >"$NVME_PORT/addr_trsvcid" &&
        ln -s "$NVME_SUBSYSTEM" "$NVME_PORT/subsystems/" &&
        echo "transport=rdma,traddr=$ADDRESS,trsvcid=4420,nqn=$NVME_NAME,queue_size=16" >/dev/nvme-fabrics &&
        eventually test -b /dev/nvme0n1
}

# nvme_down MODULE: the module is that of the disk.
nvme_down() {
    echo 1 >/sys/class/nvme/nvme0/delete_controller
    rm "$NVME_PORT/subsystems/$NVME_NAME"
    rmdir "$NVME_PORT" "$NVME_SUBSYSTEM/namespaces/1" "$NVME_SUBSYSTEM"
    modprobe --remove nvme-rdma nvmet-rdma "$1"
}

# nvme_round_trip BLOCK COUNT: what is written must be on the disk, and come back.
nvme_round_trip() {
    local -ra blocks=("bs=$1" "count=$2" status=none)
    dd if=/dev/urandom of=/tmp/nvme.data iflag=fullblock "${blocks[@]}" &&
        dd if=/tmp/nvme.data of=/dev/nvme0n1 oflag=direct "${blocks[@]}" &&
        dd if="$NVME_DISK" iflag=direct "${blocks[@]}" | cmp - /tmp/nvme.data &&
        dd if=/dev/nvme0n1 iflag=direct "${blocks[@]}" | cmp - /tmp/nvme.data &&
        echo "$2 blocks of $1 are equal"
}

# A small write travels with its command. The target fetches a large one with READ, under a key made for it.
check_nvme() {
    local -r NVME_DISK=/dev/ram0
    modprobe brd rd_nr=1 rd_size=65536 && nvme_up 0 &&
        nvme_round_trip 4K "$(by_length 64 2048)" && nvme_round_trip 1M "$(by_length 2 64)"
    local -ri status=$?
    nvme_down brd && return $status
}

# Both ends use signature keys, and the disk checks every block with Linux's own CRC. First the host's block layer
# makes and checks the signatures, and then the adapter does it alone.
check_nvme_protected() {
    local -r NVME_DISK=/dev/sda integrity=/sys/block/nvme0n1/integrity
    modprobe sd_mod && modprobe scsi_debug dev_size_mb=16 dif=1 dix=1 delay=0 && eventually test -b $NVME_DISK &&
        nvme_up 1 && shows T10-DIF-TYPE1-CRC <$integrity/format &&
        nvme_round_trip 4K 16 && nvme_round_trip 256K "$(by_length 2 32)" &&
        echo 0 | tee $integrity/write_generate >$integrity/read_verify &&
        nvme_round_trip 4K 16 && nvme_round_trip 256K "$(by_length 2 32)"
    local -ri status=$?
    nvme_down scsi_debug && return $status
}
