# shellcheck shell=bash
# What Linux shows of the adapter's registers and counters. They are held against the traffic that was asked for, and
# against what eth1 counts at the other end of the link.

declare -A moved

check_firmware_version() {
    local major minor patch
    IFS=. read -r major minor patch </sys/class/infiniband/mlx5_0/fw_ver
    devlink dev info | tr --squeeze-repeats ' \n' ' ' |
        shows "running: fw.version $major\.$minor\.$patch " "stored: fw.version $major\.$minor\.$patch "
}

# Prints NAME:VALUE for each counter. All must be readable.
read_counters() {
    at_adapter ethtool --statistics eth0 | tail --lines +2 | tr --delete ' ' &&
        grep . "$PORT"/{counters,hw_counters}/* | sed 's|.*/||' &&
        grep . /sys/class/net/eth1/statistics/* | sed 's|.*/|eth1_|'
}

# measure COMMAND...: runs it, and leaves in `moved` how far each counter went.
measure() {
    local name value
    read_counters >/tmp/before && "$@" && sleep 0.5 && read_counters >/tmp/after || return
    moved=()
    while IFS=: read -r name value; do moved[$name]=$value; done </tmp/after
    while IFS=: read -r name value; do moved[$name]=$((moved[$name] - value)); done </tmp/before
}

# moved_by NAME AMOUNT
moved_by() { holds "$1" "${moved[$1]:?there is no counter $1} == $2"; }

# The physical port counts the 4 bytes of each frame's FCS, and eth1 does not.
port_agrees_with_peer() {
    moved_by tx_packets_phy "${moved[eth1_rx_packets]}" && moved_by rx_packets_phy "${moved[eth1_tx_packets]}" &&
        moved_by tx_bytes_phy "${moved[eth1_rx_bytes]} + 4 * ${moved[eth1_rx_packets]}" &&
        moved_by rx_bytes_phy "${moved[eth1_tx_bytes]} + 4 * ${moved[eth1_tx_packets]}"
}

pings_are_counted() {
    local -ri count=$(by_length 20 500) frame=1042
    local way
    measure ping -q -c "$count" -i 0.01 -s 1000 "$ADDRESS" && port_agrees_with_peer || return
    for way in rx tx; do
        moved_by "${way}_vport_unicast_packets" "$count" && moved_by "${way}_vport_unicast_bytes" "$count * $frame" &&
            moved_by "${way}_vport_rdma_unicast_packets" 0 || return
    done
    moved_by rx_1024_to_1518_bytes_phy "$count" && moved_by port_rcv_packets 0
}

# requests_are_counted OPERATION OPTION...: Soft-RoCE makes them. What is not RDMA is perftest's own TCP connection.
requests_are_counted() {
    local -ri count=$(by_length 50 1000)
    local operation way verb peer
    measure across --gid-index "ib_$1_bw" --CPU-freq --iters "$count" --tx-depth 8 "${@:2}" && port_agrees_with_peer || return
    for operation in write read atomic; do
        moved_by "rx_${operation}_requests" "$([ $operation = "$1" ] && echo "$count" || echo 0)" || return
    done
    while read -r way verb peer; do
        local -i packets="${moved[eth1_${peer}_packets]} - ${moved[${way}_vport_unicast_packets]}"
        local -i bytes="${moved[eth1_${peer}_bytes]} - ${moved[${way}_vport_unicast_bytes]}"
        # The port's data is in units of 4 bytes.
        holds "RDMA packets, $way" "$packets > 0" && moved_by "${way}_vport_rdma_unicast_packets" "$packets" &&
            moved_by "port_${verb}_packets" "$packets" && moved_by "unicast_${verb}_packets" "$packets" &&
            holds "${way}_vport_rdma_unicast_bytes" "${moved[${way}_vport_rdma_unicast_bytes]} == $bytes" &&
            holds "port_${verb}_data" "(${moved[port_${verb}_data]} - $bytes / 4) ** 2 <= 1" || return
    done <<<$'rx rcv tx\ntx xmit rx'
}

# With no IPv6 and with fixed neighbours, neither end sends anything unasked.
traffic_is_counted() {
    at_adapter sh -c 'echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6' &&
        ip neighbour replace "$ADDRESS" lladdr "$(at_adapter cat /sys/class/net/eth0/address)" dev eth1 &&
        ip -netns adapter neighbour replace 192.0.2.2 lladdr "$(</sys/class/net/eth1/address)" dev eth0 &&
        pings_are_counted && requests_are_counted write --size 4096 || return
    is_long || return 0
    requests_are_counted read --size 4096 --outs 8 && requests_are_counted atomic --outs 8
}

check_counters() { with_soft_roce traffic_is_counted; }

# For an adapter with `loss=1%`.
check_counters_loss() { some_tests test-guest --ignored counters::under_loss; }
