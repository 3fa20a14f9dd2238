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

# is_behind LOOP_ROW DRIVER_ARGUMENTS: DPDK's vector receive and multi-packet send together take more instructions than
# that row of the benchmark is held to. Only the whole loop does the same work: each burst function also manages buffers.
is_behind() {
    dpdk-instructions "$2" | shows '^DPDK .* \(Vector .* \(Enhanced MPW' | tee /tmp/dpdk-instructions.log || return
    local receive send
    read -r receive send < <(sed --quiet --regexp-extended 's/^DPDK .*receive ([0-9]+)\..*send ([0-9]+)\..*/\1 \2/p' /tmp/dpdk-instructions.log)
    holds "$1" "$(recorded "$1") < $receive + $send"
}

# The whole instructions of a row.
recorded() { sed --quiet --regexp-extended "s/.*\"$1\": ([0-9]+).*/\1/p" /opt/programs/instructions.json; }

check_dpdk_instructions() {
    is_behind loop_forward_basic '' &&
        { ! is_long || is_behind loop_forward rxq_cqe_comp_en=0; }
}
