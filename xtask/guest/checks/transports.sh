# shellcheck shell=bash
# perftest and rdma-core's ping-pong programs, beyond RC and UD on pinned memory.

# completes RUNNER PROGRAM OPTION...: perftest's result line must have all the iterations.
completes() {
    local -r iterations=$(by_length 100 2000)
    "$@" --size 8192 --iters "$iterations" | shows "^ *(8192|8) +$iterations "
}

# each_completes RUNNER OPTIONS SHORT LONG: the long form adds the programs of the second list to the first.
each_completes() {
    local program
    local -a options
    read -ra options <<<"$2"
    for program in $3 $(by_length '' "$4"); do
        completes "$1" "ib_$program" "${options[@]}" || return
    done
}

has_cm_listener() { rdma resource show cm_id | grep --quiet LISTEN; }

# As `perftest`, but the two meet through librdmacm.
perftest_by_cm() {
    timeout 120 "$@" --CPU-freq &
    local -r server=$!
    eventually has_cm_listener && timeout 120 "$@" --CPU-freq "$ADDRESS" && wait "$server"
}

check_perftest_uc() { each_completes perftest '--connection UC' 'write_bw' 'send_bw write_lat send_lat'; }
check_perftest_xrc() { each_completes perftest '--connection XRC' 'send_bw read_bw' 'write_bw write_lat'; }
check_perftest_dc() { each_completes perftest '--connection DC' 'write_bw' 'read_bw send_bw'; }
check_perftest_odp() { each_completes perftest --odp 'write_bw read_bw' 'send_bw write_lat'; }
check_perftest_cm() { each_completes perftest_by_cm --rdma_cm 'write_bw' 'read_bw send_bw send_lat'; }

check_uc_pingpong() { pair ibv_uc_pingpong --gid-idx "$(gid_index)" --iters "$(by_length 200 5000)" --chk; }
check_xsrq_pingpong() { pair ibv_xsrq_pingpong --gid-idx "$(gid_index)" --num_tests "$(by_length 200 5000)"; }
check_odp_pingpong() { pair ibv_rc_pingpong --gid-idx "$(gid_index)" --iters "$(by_length 200 5000)" --chk --odp; }
