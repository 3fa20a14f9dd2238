# shellcheck shell=bash
# libfabric's ping-pong on its verbs provider, checking its data.

# fabric_pingpong SIZE OPTION...: a size of `all` tries each that the endpoint can carry.
fabric_pingpong() {
    local -r iterations=$(by_length 10 20)
    pair fi_pingpong -c -I "$iterations" -S "$@" | shows "^[0-9.]+[km]? +$iterations +=$iterations "
}

check_libfabric() {
    fabric_pingpong "$(by_length 65536 all)" -p verbs -e msg -d mlx5_0 || return
    is_long || return 0
    fabric_pingpong 1048576 -p 'verbs;ofi_rxm' -e rdm -m tagged -d mlx5_0 &&
        fabric_pingpong 512 -p verbs -e dgram -d mlx5_0-dgram
}
