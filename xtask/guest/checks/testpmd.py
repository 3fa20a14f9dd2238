#!/usr/bin/python3
"""Drives dpdk-testpmd on the adapter, and checks what it counts and forwards."""

import argparse
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ADAPTER = "0000:00:05.0"
LOG = Path("/logs/emulator.log")
SECONDS_IN_ALL = 1800
SECONDS_STALLED = 60
FORWARDING_QUEUES = 4
# How many frames are under way at once: enough for compressed blocks, and too few to fill a ring.
BURST = 64
ETH_P_IP = 0x800
SO_RCVBUFFORCE = 33
# The driver's arguments for each layout of compressed completions. With the enhanced one and striding, DPDK 24.11
# copies a title's flag for an attached buffer to the frames after it, and crashes. So it is told to attach none.
COMPRESSION = {
    "off": "rxq_cqe_comp_en=0",
    "basic": "rxq_cqe_comp_en=1",
    "enhanced": "rxq_cqe_comp_en=0x81,mprq_max_memcpy_len=2048",
}
# Every line of the driver but two notices, and those of the libraries that tell of a failure.
COMPLAINT = re.compile(
    r"mlx5_\w+: (?!No available register for sampler|.* size of a stride .* adjusted).*"
    r"|(?:EAL|ETHDEV): .*(?:fail|error|cannot|unable|unexpected).*",
    re.IGNORECASE,
)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"{what}: {found}, and not {wanted}")
    print(f"{what}: {found}")


class Testpmd:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self.input, self.output, self.log = process.stdin, process.stdout, ""

    def ask(self, command: str) -> str:
        """What the command prints. Its end is known by the answer to another."""
        self.input.write(f"{command}\nshow port summary 0\n")
        self.input.flush()
        start = len(self.log)
        for line in self.output:
            self.log += line
            if line.startswith("Number of available ports"):
                return self.log[start:]
        sys.exit(f"testpmd ended at {command!r}")

    def counters(self) -> dict[str, int]:
        text = self.ask("show port xstats 0")
        pairs = re.findall(r"(\w+): (\d+)$", text, re.MULTILINE)
        return {name: int(value) for name, value in pairs}


@contextmanager
def testpmd(device_options: str, queues: int, mode: str) -> Iterator[Testpmd]:
    command = ["stdbuf", "--output=L", "dpdk-testpmd", "-l", "0-1", "--in-memory"]
    command += ["--no-telemetry", "-a", ADAPTER + device_options, "--", "-i"]
    command += [f"--rxq={queues}", f"--txq={queues}", f"--forward-mode={mode}"]
    command += ["--total-num-mbufs=8192", "--rxd=512", "--txd=512", "--rss-udp"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as process:
        session = Testpmd(process)
        try:
            yield session
            session.input.write("quit\n")
            session.input.flush()
            session.log += session.output.read()
            expect("testpmd's status", process.wait(), 0)
            expect("its complaints", COMPLAINT.findall(session.log), [])
        except BaseException:
            process.kill()
            print(*COMPLAINT.findall(session.log), session.log[-2000:], sep="\n")
            raise


def send(queues: int, packets: int, multi_packet: bool) -> None:
    with testpmd(f",txq_mpw_en={multi_packet:d}", queues, "txonly") as session:
        mode = session.ask("show txq info 0 0")
        expect("multi-packet WQEs", "Enhanced MPW" in mode, multi_packet)
        session.ask("start")
        least, progressed = 0, time.monotonic()
        while least * queues < packets:
            time.sleep(1)
            counters = session.counters()
            now = min(counters[f"tx_q{queue}_packets"] for queue in range(queues))
            if now > least:
                least, progressed = now, time.monotonic()
            elif time.monotonic() > progressed + SECONDS_STALLED:
                sys.exit(f"a queue stopped after {least} packets")
        session.ask("stop")
        time.sleep(1)
        counters = session.counters()
        sent = counters["tx_good_packets"]
        expect("errors", counters["tx_errors"], 0)
        expect("packets that the vport sent", counters["tx_unicast_packets"], sent)
        expect("their bytes", counters["tx_unicast_bytes"], 64 * sent)


class Datagram(NamedTuple):
    addresses: bytes
    ports: bytes
    payload: bytes

    def packet(self) -> bytes:
        udp = self.ports + struct.pack("!HH", 8 + len(self.payload), 0) + self.payload
        ip = struct.pack("!BBHIBB", 0x45, 0, 20 + len(udp), 0, 64, socket.IPPROTO_UDP)
        checksum = -int.from_bytes(ip + self.addresses) % 0xFFFF
        return ip + checksum.to_bytes(2) + self.addresses + udp

    def toeplitz(self, key: bytes) -> int:
        data, window, result = self.addresses + self.ports, int.from_bytes(key), 0
        bits = int.from_bytes(data)
        for index in range(8 * len(data)):
            if bits >> (8 * len(data) - 1 - index) & 1:
                result ^= window >> (8 * len(key) - 32 - index) & 0xFFFFFFFF
        return result


def datagrams(count: int) -> list[Datagram]:
    """Between addresses that are for documentation, and below the port of RoCE."""
    source = random.Random(1)
    return [
        Datagram(
            bytes([198, 51, 100, source.randrange(1, 255), 203, 0, 113, 1]),
            struct.pack("!HH", source.randrange(1024, 65536), 9),
            source.randbytes(source.choice([18, 18, 100, 500, 1472])),
        )
        for _ in range(count)
    ]


def bounce(packets: list[bytes]) -> None:
    """Sends each from eth1. All must come back whole, with their MAC addresses swapped."""
    adapter, peer = (
        bytes.fromhex(
            Path(f"/sys/class/net/{name}/address").read_text().replace(":", "")
        )
        for name in ["eth0", "eth1"]
    )
    kind = ETH_P_IP.to_bytes(2)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
        link.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
        link.settimeout(SECONDS_STALLED)
        link.bind(("eth1", ETH_P_IP))
        for start in range(0, len(packets), BURST):
            burst = packets[start : start + BURST]
            for packet in burst:
                link.send(adapter + peer + kind + packet)
            returned = sorted(link.recv(2048) for _ in burst)
            if returned != sorted(peer + adapter + kind + packet for packet in burst):
                sys.exit(f"a frame from number {start} on came back changed")


def compressed_completions(log_offset: int) -> int:
    """Of the queues destroyed since, by the emulator's account."""
    with LOG.open() as log:
        log.seek(log_offset)
        return sum(map(int, re.findall(r"compressed (\d+) completions", log.read())))


@contextmanager
def in_bursts() -> Iterator[None]:
    """Has eth1 release its frames together, as only those can be compressed."""
    slots = ["netem", "slot", "50ms", "50ms"]
    subprocess.check_call(["tc", "qdisc", "add", "dev", "eth1", "root", *slots])
    try:
        yield
    finally:
        subprocess.check_call(["tc", "qdisc", "delete", "dev", "eth1", "root"])


def forward(count: int, striding: bool, compression: str) -> None:
    options = f",mprq_en={striding:d},rxqs_min_mprq=1,{COMPRESSION[compression]}"
    log_offset = LOG.stat().st_size
    with testpmd(options, FORWARDING_QUEUES, "macswap") as session:
        mode = session.ask("show rxq info 0 0")
        expect(
            "striding", re.search("Multi-Packet RQ|MPRQ", mode) is not None, striding
        )
        rss = session.ask("show port 0 rss-hash key")
        key = bytes.fromhex(re.findall(r"[0-9A-F]{80}", rss)[0])

        sent = datagrams(count)
        packets = [datagram.packet() for datagram in sent]
        session.ask("start")
        with in_bursts():
            bounce(packets)
        session.ask("stop")

        counters = session.counters()
        spread = Counter(
            datagram.toeplitz(key) % FORWARDING_QUEUES for datagram in sent
        )
        for queue in range(FORWARDING_QUEUES):
            expect(
                f"frames of queue {queue}",
                counters[f"rx_q{queue}_packets"],
                spread[queue],
            )
        size = sum(14 + len(packet) for packet in packets)
        for way in ["rx", "tx"]:
            expect(f"{way} frames", counters[f"{way}_good_packets"], count)
            expect(f"{way} bytes", counters[f"{way}_good_bytes"], size)
            expect(
                f"{way} frames of the vport", counters[f"{way}_unicast_packets"], count
            )
        for name in ["rx_missed_errors", "rx_errors", "tx_errors"]:
            expect(name, counters[name], 0)
    compressed = compressed_completions(log_offset)
    expect(f"compression, of {compressed}", compressed > 0, compression != "off")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    sending = actions.add_parser(
        "send", help="send until each queue has done its share"
    )
    sending.add_argument("--queues", type=int, required=True)
    sending.add_argument("--packets", type=int, required=True)
    sending.add_argument("--multi-packet", action="store_true")
    forwarding = actions.add_parser("forward", help="return eth1's frames, through RSS")
    forwarding.add_argument("--frames", type=int, required=True)
    forwarding.add_argument("--striding", action="store_true")
    forwarding.add_argument("--compression", choices=COMPRESSION, default="off")
    arguments = parser.parse_args()

    signal.signal(signal.SIGALRM, lambda *_: sys.exit("testpmd took too long"))
    signal.alarm(SECONDS_IN_ALL)
    if arguments.action == "send":
        send(arguments.queues, arguments.packets, arguments.multi_packet)
    else:
        forward(arguments.frames, arguments.striding, arguments.compression)


if __name__ == "__main__":
    main()
