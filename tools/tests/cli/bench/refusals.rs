//! What `devx bench` refuses, before it sends anything.

use std::net::TcpListener;

use crate::devx;

const USAGE: &[(&str, &str)] = &[
    ("write --size 2G", "the limits are"),
    ("write --iters 0", "the limits are"),
    ("write --depth 1M", "the limits are"),
    ("write --qps 0", "the limits are"),
    ("write --qps 1025", "the limits are 1 and 1024"),
    ("write --threads 257", "the limits are 1 and 256"),
    ("write --qps 2 --threads 3", "3 threads need a queue pair each"),
    ("write --size 8,1G --qps 2", "beyond the limit of 1 GiB together"),
    ("write --duration 0", "above 0"),
    ("write --duration NaN", "above 0"),
    ("write --duration 86401", "the limit is 86400 seconds"),
    ("write --duration 1 --iters 5", "cannot be used with"),
    ("write --size 8,1000 --inline", "less inline data"),
    ("write --size 8,300 --inline -c dc", "less inline data"),
    ("write --size 2K --inline", "too many to go inline"),
    ("write -I 2K", "the limits are"),
    ("read --inline", "only write and send"),
    ("read -I 64", "only write and send"),
    ("write --inline --memory dma-buf", "cannot go inline"),
    ("atomic --size 4", "an atomic has 8 bytes"),
    ("atomic -A cas --size 16", "an atomic has 8 bytes"),
    ("atomic -A masked-fadd --size 8,64", "4, 8, 16 or 32 bytes, not 64"),
    ("write -A cas", "only atomic can use --atomic"),
    ("send --immediate", "only write"),
    ("write --transport ud", "UD carries only send"),
    ("read --transport uc", "UC carries only write and send"),
    ("atomic --transport uc", "UC carries only write and send"),
    ("send --transport ud --size 8,1025", "longer than the MTU of 1024"),
    ("send --transport ud --size 8,300 --mtu 256", "longer than the MTU of 256"),
    ("write --memic", "only atomic"),
    ("read --ping-pong", "only write and send can --ping-pong"),
    ("write --ping-pong --bidirectional", "cannot be used with"),
    ("write --latency --bidirectional", "cannot be used with"),
    ("write --latency --depth 4", "cannot be used with"),
    ("write --verbs -c dc", "libibverbs has no DC"),
    ("atomic --verbs -A masked-cas", "libibverbs has no masked atomics"),
    ("write --mtu 1500", "an MTU is 256"),
    ("write --mtu 4096", "more than port 1 takes: 1024"),
    ("write --tclass 256", "the limits are"),
    ("write --sl 8", "on Ethernet a service level is below 8"),
    ("write --sl 16", "the limits are"),
    ("read --reads 17", "the limits are"),
    ("write --cpus 0-4096", "expected numbers below 1024"),
    ("write --cpus 1023", "and not 1023"),
    ("write --port 2", "no port 2"),
    ("write --csv --json", "exclude each other"),
    ("write --csv --histogram", "cannot be used with"),
];

const ABSENT: &[(&str, &str, &str)] = &[
    ("emu", "write --gid 9", "no GID at index 9"),
    ("emu:without=wide-atomics", "atomic -A masked-fadd -s 8,16", "offers no masked-fadd of 16 bytes on RC"),
    ("emu", "write --verbs", "verbs"),
];

#[test]
fn no_queue_pair_is_made_and_no_server_is_called_for_a_run_that_cannot_be() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let usage = USAGE.iter().map(|&(arguments, cause)| ("emu", arguments, 2, cause));
    let absent = ABSENT.iter().map(|&(device, arguments, cause)| (device, arguments, 3, cause));
    for (device, arguments, status, cause) in usage.chain(absent) {
        for peer in [String::new(), format!("--connect {}", server.local_addr().unwrap())] {
            let run = devx(&format!("-d {device} --trace bench {arguments} {peer}")).fails(status, cause);
            assert!(run.stdout.is_empty() && !run.stderr.contains("CREATE_QP"), "{arguments}: {run:#?}");
        }
    }
    assert!(server.accept().is_err());
}

#[test]
fn options_of_two_processes_need_an_address() {
    devx("-d emu bench write --listen 18515").fails(2, "expected HOST:PORT");
    devx("-d emu bench write --carrier rdmacm").fails(2, "--listen");
    devx("-d emu bench write -R").fails(2, "--listen");
    devx("-d emu bench write -R --connect 127.0.0.1:1").fails(3, "connect over TCP");
}
