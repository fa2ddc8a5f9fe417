"""Measure training on two Ray nodes, with and without latency between the learner and actors.

sudo unshare --net .venv/bin/python benchmarks/delay.py --milliseconds 20

The nodes are network namespaces of this machine with no route out. This program forwards IP
packets between their TUN devices. Other arguments are passed to `foray train`.
"""

import argparse
import fcntl
import os
import queue
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from measure import measure_training

from cluster.ray.local_cluster import make_local_env_vars
from cluster.training.threads import count_usable_cores

HEAD_IP, WORKER_IP = "10.78.0.1", "10.78.0.2"
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
MTU = 65_000


class DelayedLink:
    delay_seconds = 0.0
    """One-way latency."""

    def __init__(self) -> None:
        self._descriptors = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
        for descriptor, name in zip(self._descriptors, (b"head", b"worker"), strict=True):
            fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name, IFF_TUN | IFF_NO_PI))

    def start_forwarding(self) -> None:
        for source, destination in (self._descriptors, self._descriptors[::-1]):
            in_flight: queue.SimpleQueue[tuple[bytes, float]] = queue.SimpleQueue()
            for loop, fd in ((self._read_packets, source), (self._write_packets, destination)):
                threading.Thread(target=loop, args=(fd, in_flight), daemon=True).start()

    # Both loops end with an OSError when the worker's namespace is deleted with its TUN device.
    def _read_packets(self, descriptor: int, in_flight: queue.SimpleQueue) -> None:
        with suppress(OSError):
            while True:
                in_flight.put((os.read(descriptor, MTU), time.monotonic() + self.delay_seconds))

    def _write_packets(self, descriptor: int, in_flight: queue.SimpleQueue) -> None:
        with suppress(OSError):
            while True:
                ip_packet, delivery_time = in_flight.get()
                time.sleep(max(0, delivery_time - time.monotonic()))
                os.write(descriptor, ip_packet)


def start_process(stack: ExitStack, argv: list[object], ready_text: str) -> subprocess.Popen:
    """Start `argv`, and wait until it prints `ready_text`. `stack` terminates it."""
    process = subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.terminate)
    if not any(ready_text in line for line in process.stdout):
        sys.exit(f"Command exited without printing {ready_text!r}: {argv}")
    return process


def start_nodes(stack: ExitStack, home: Path) -> DelayedLink:
    link, ray_start = DelayedLink(), [Path(sys.executable).with_name("ray"), "start", "--block"]
    namespace_argv = ["unshare", "--net", "sh", "-c", "echo up; exec sleep inf"]
    namespace_pid = start_process(stack, namespace_argv, "up").pid
    nsenter = ["nsenter", f"--target={namespace_pid}", "--net"]
    subprocess.run(["ip", "link", "set", "worker", "netns", str(namespace_pid)], check=True)
    for prefix, name, address in (([], "head", HEAD_IP), (nsenter, "worker", WORKER_IP)):
        lines = f"link set lo up\nlink set {name} up mtu {MTU}\naddr add {address}/24 dev {name}\n"
        subprocess.run([*prefix, "ip", "-batch", "-"], input=lines, text=True, check=True)
    link.start_forwarding()
    head = [*ray_start, "--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={home}"]
    worker = [*ray_start, f"--address={HEAD_IP}:6379", f"--num-cpus={count_usable_cores()}"]
    start_process(stack, [*head, f"--node-ip-address={HEAD_IP}"], "will now block")
    start_process(stack, [*nsenter, *worker, f"--node-ip-address={WORKER_IP}"], "will now block")
    return link


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--milliseconds", type=float, default=20, help="one-way latency")
    parser.add_argument("--seconds", type=float, default=30)
    options, argv = parser.parse_known_args()
    if subprocess.check_output(["ip", "-oneline", "address"]):
        sys.exit("Run this under `unshare --net`, so that Ray has no route out.")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="foray-", dir="/tmp")))
        os.environ.update(make_local_env_vars(home), HOME=str(home), PYTHONUNBUFFERED="1")
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # 0 allows only one node.
        link = start_nodes(stack, home)
        os.environ["RAY_ADDRESS"] = f"{HEAD_IP}:6379"
        for milliseconds in (0, options.milliseconds):
            link.delay_seconds = milliseconds / 1000
            run = measure_training(argv, options.seconds)
            bottleneck = run.summary["bottleneck"]
            print(f"{milliseconds:g} ms: {run.steps_per_second:,.0f} steps/s ({bottleneck})")


if __name__ == "__main__":
    main()
