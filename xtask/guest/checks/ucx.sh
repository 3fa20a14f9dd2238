# shellcheck shell=bash
# UCX's own benchmark on its mlx5 transports. It checks no data; mpi.sh does.

UCX_COMPLAINT='UCX +(FATAL|ERROR|WARN)'

# ucx_batch TEST...: runs each, given by its options, and demands a result of each and no complaint. The short form
# talks to itself, and the long one to a second process as well.
ucx_batch() {
    local -r iterations=$(by_length 100 1000)
    local -i number=0
    local -a results=()
    local options
    for options; do
        number+=1
        echo "test$number $options -n $iterations -w 10"
        results+=("^test$number, *$iterations,")
    done >/tmp/ucx.batch
    cat /tmp/ucx.batch
    # Debian builds it for MPI, which -P turns off.
    local -ra perftest=(ucx_perftest -P 0 -b /tmp/ucx.batch -f -v)
    timeout 600 "${perftest[@]}" -l 2>&1 | never "$UCX_COMPLAINT" | shows "${results[@]}" || return
    is_long || return 0
    timeout 900 "${perftest[@]}" >/tmp/ucx.server 2>&1 &
    local -r server=$!
    eventually is_listening 13337 &&
        timeout 900 "${perftest[@]}" 127.0.0.1 2>&1 | never "$UCX_COMPLAINT" | shows "${results[@]}" &&
        wait "$server" && never "$UCX_COMPLAINT" </tmp/ucx.server
}

is_listening() { [ -n "$(ss --no-header --listening --tcp "sport = $1")" ]; }

# uct TRANSPORT TEST...
uct() {
    local -ra tests=("${@:2}")
    ucx_batch "${tests[@]/#/-x $1 -d mlx5_0:1 -t }"
}

uct_reliable() {
    local -a tests=('am_lat' 'put_bw -D zcopy -s 8192' 'get -D zcopy -s 8192' 'fadd -s 4')
    is_long && tests+=('am_bw -D bcopy -s 2048' 'am_bw -D zcopy -s 4096' 'put_lat' 'put_bw -D bcopy -s 2048'
        'get -D bcopy -s 2048' 'add_mr' 'fadd' 'swap' 'swap -s 4' 'cswap' 'cswap -s 4')
    uct "$1" "${tests[@]}"
}

check_ucx_rc() { uct_reliable rc_mlx5; }
check_ucx_dc() { uct_reliable dc_mlx5; }
check_ucx_ud() { uct ud_mlx5 'am_lat' 'am_bw -D bcopy -s 900' 'am_bw -D zcopy -s 900'; }

# With no other transport allowed, and atomics left to the adapter. rc_x brings ud_mlx5, over which UCP connects it.
check_ucp() {
    local -a tests=('tag_lat' 'tag_bw -s 65536' 'ucp_put_bw -s 4096' 'ucp_get -s 4096' 'ucp_fadd' 'ucp_cswap')
    is_long && tests+=('tag_sync_lat' 'tag_bw -s 2048' 'ucp_put_lat' 'ucp_add' 'ucp_swap' 'ucp_fadd -s 4' 'ucp_am_bw'
        'stream_bw -s 4096')
    local transport
    for transport in $(by_length rc_x 'rc_x dc_x'); do
        UCX_TLS=$transport UCX_NET_DEVICES=mlx5_0:1 UCX_ATOMIC_MODE=device ucx_batch "${tests[@]/#/-t }" || return
    done
}

check_ucx_twins() { some_tests test-guest --ignored ucx::; }

check_bus() { some_tests test-guest --ignored --nocapture bus::; }
