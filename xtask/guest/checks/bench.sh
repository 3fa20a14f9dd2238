# shellcheck shell=bash
# The options of `devx bench` under the real drivers, and the same through libibverbs.

# bench_verified RESULTS ARGUMENT...: in loopback. With --verbs, each size has two results.
bench_verified() {
    local -r results=$1
    shift
    devx --json bench "$@" --iters 20 --depth 8 --verify >/tmp/bench.json &&
        holds "verified results of $*" "$(grep --count '"verified": true' /tmp/bench.json) == $results"
}

check_bench_options() {
    bench_verified 2 write --verbs --qps 3 --threads 2 --bidirectional --memory huge --mtu 256 --size 1000 &&
        shows '"completed": 120' '"cpus": "0' </tmp/bench.json &&
        bench_verified 2 read --verbs --memory dma-buf --size 5000 --reads 2 &&
        bench_verified 2 send --verbs --transport ud --memory dma-buf --tclass 104 --sl 3 &&
        bench_verified 2 send --verbs --memory dma-buf --size 16 &&
        bench_verified 2 send --verbs --transport uc --memory huge --inline &&
        bench_verified 2 write --verbs --transport uc &&
        bench_verified 2 atomic --verbs --atomic cas --memic --qps 2 &&
        bench_verified 4 atomic --atomic masked-cas --sweep --transport dc --memory huge &&
        bench_verified 1 atomic --atomic masked-fadd --size 32 --memory dma-buf
}

# bench_two 'OP OPTION...' ARGUMENT...: the server has the first, and its client all.
bench_two() {
    local -a both
    read -ra both <<<"$1"
    shift
    local -r address=192.0.2.1:18601
    timeout 120 devx --json bench "${both[@]}" --listen $address >/tmp/server.json 2>/tmp/server.log &
    local -r server=$!
    eventually grep --quiet listening /tmp/server.log &&
        timeout 120 devx --json bench "${both[@]}" "$@" --connect $address >/tmp/bench.json && wait $server &&
        rm /tmp/server.log
}

check_bench_peers() {
    bench_two 'send -R --memory huge' --verbs --qps 2 --threads 2 --bidirectional --duration 0.2 --depth 8 --verify &&
        holds 'verified results' "$(cat /tmp/{bench,server}.json | grep --count '"verified": true') == 4" &&
        bench_two 'write --tclass 104 --sl 3' --verbs --ping-pong --iters 20 &&
        holds 'ping-pongs' "$(cat /tmp/{bench,server}.json | grep --count '"completed": 20') == 4" &&
        bench_two 'send --memory dma-buf' --verbs --ping-pong --transport ud --iters 20 --verify &&
        holds 'verified results' "$(cat /tmp/{bench,server}.json | grep --count '"verified": true') == 4"
}

# A site sets the class of librdmacm's connections here.
check_bench_class() {
    local -r settings=/tmp/configfs/rdma_cm/mlx5_0
    mkdir -p /tmp/configfs && modprobe rdma_cm && mount -t configfs configfs /tmp/configfs && mkdir $settings &&
        echo 104 >$settings/ports/1/default_roce_tos || return
    bench_two 'write -R' --iters 20 --verify && shows '"tclass": 104' </tmp/bench.json && shows '"tclass": 104' </tmp/server.json
    local -r status=$?
    echo 0 >$settings/ports/1/default_roce_tos && rmdir $settings && umount /tmp/configfs && return $status
}
