# shellcheck shell=bash
# Linux's Soft-RoCE at the other end of the link. The guest needs --peer.

at_adapter() { ip netns exec adapter "$@"; }

# with_soft_roce COMMAND...: afterwards eth0 is back for the other checks.
with_soft_roce() {
    soft-roce-up && "$@"
    local -ri status=$?
    rdma link delete rxe0 && ip address flush dev eth1 && ip -netns adapter link set eth0 netns 1 &&
        ip netns delete adapter && adapter-up && return $status
}

adapter_gid() { at_adapter bash -c "PORT=$PORT; $(declare -f gid_index); gid_index"; }

is_adapter_listening() { [ -n "$(at_adapter ss --no-header --listening --tcp)" ]; }

# across GID_OPTION PROGRAM OPTION...: the adapter's end is the server, and Soft-RoCE the client.
across() {
    at_adapter timeout 300 "${@:2}" --ib-dev mlx5_0 "$1" "$(adapter_gid)" &
    local -r server=$!
    eventually is_adapter_listening && timeout 300 "${@:2}" --ib-dev rxe0 "$1" 1 "$ADDRESS" && wait "$server"
}

pingpong_across() { across --gid-idx "$@" --iters "$(by_length 200 5000)" --chk; }

soft_roce_traffic() {
    pingpong_across ibv_rc_pingpong && pingpong_across ibv_ud_pingpong --size 1024 &&
        some_tests test-guest --ignored soft_roce:: --skip under_loss
}

# The emulator loses only what it sends. The test has eth1 do the same.
soft_roce_traffic_under_loss() {
    pingpong_across ibv_rc_pingpong && some_tests test-guest --ignored soft_roce::under_loss
}

check_soft_roce() { with_soft_roce soft_roce_traffic; }

# For an adapter with `loss=1%`.
check_soft_roce_loss() { with_soft_roce soft_roce_traffic_under_loss; }
