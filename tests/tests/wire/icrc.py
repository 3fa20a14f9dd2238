"""Prints, for each RoCE v2 frame of a capture, its invariant CRC and the one that scapy computes."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader


def main(path: str) -> None:
    for frame, _ in RawPcapReader(path):
        packet: Ether = Ether(frame)
        packet[BTH].icrc = None
        print(frame[-4:].hex(), bytes(packet)[-4:].hex())


if __name__ == "__main__":
    main(sys.argv[1])
