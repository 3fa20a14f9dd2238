# shellcheck shell=bash
# DPDK's testpmd. The guest needs 200 huge pages.

sends() { "$CHECKS/testpmd.py" send "$@"; }

# Without --peer, whose NIC would have to take every frame. The short form still passes the 65,536 completions after
# which a 16-bit counter wraps.
check_dpdk_send() {
    if is_long; then
        sends --queues 2 --packets 10000000 && sends --queues 2 --packets 10000000 --multi-packet
    else
        sends --queues 1 --packets 2500000 --multi-packet
    fi
}

# The short form still passes the end of each receive ring.
forwards() { "$CHECKS/testpmd.py" forward --frames "$(by_length 2500 20000)" "$@"; }

# With --peer.
check_dpdk_forward() {
    local layout
    for layout in $(by_length basic 'basic enhanced off'); do
        forwards --compression "$layout" && forwards --compression "$layout" --striding || return
    done
}

check_dpdk_twins() { some_tests test-guest --ignored dpdk::; }
