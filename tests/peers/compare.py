#!/usr/bin/env python3
"""Times seqmix and the installed peers on one GPU, and prints the ratios.

The peers are mamba_ssm and fla-core, with PyTorch and Triton.  Their times are
those of their kernels alone; seqmix's are those of whole calls.
"""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
MANUAL = HERE / "../../doc/manual/performance.texi"
WORKER = [sys.executable, str(HERE / "worker.py")]
PACKAGES = {"mamba2": "mamba_ssm", "mamba3": "mamba_ssm", "kda": "fla"}
CASES = ["*_scan/train", "*_scan/long", "*_scan/step*"]

# Milliseconds, by case and pass.
Times = dict[tuple[str, str], float]


def parse(lines: str) -> Times:
    """Keeps the least of the times for one case and pass."""
    times: Times = {}
    for line in lines.splitlines():
        if match := re.match(r"(\w+/\w+)\t(fwd|fwd\+bwd)\t(\S+)", line):
            key, ms = (match[1], match[2]), float(match[3])
            times[key] = min(ms, times.get(key, ms))
    return times


def recorded_kdn_times() -> Times:
    """The KDN authors' kernels are in no package, so these are the manual's."""
    row = r"^@item @code\{(kdn_scan/\w+)\} @tab (fwd\S*) @tab \S+ @tab ([0-9.]+)"
    rows = re.findall(row, MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    return {(case, name): float(ms) for case, name, ms in rows}


def installed_peers() -> list[str]:
    peers = []
    for peer, package in PACKAGES.items():
        missing = [p for p in (package, "torch", "triton") if not importlib.util.find_spec(p)]
        if missing:
            print(f"{peer} is left out; not installed: {', '.join(missing)}", file=sys.stderr)
        else:
            peers.append(peer)
    return peers


def compile_peers(peers: list[str], jobs: int) -> None:
    """Fills Triton's cache.  What fails here is tried again, and shown, when timed."""
    parts = max(jobs // max(len(peers), 1), 1)
    environment = os.environ | {"TRITON_CACHE_AUTOTUNING": "0", "FLA_CACHE_RESULTS": "0"}
    workers = [
        subprocess.Popen(
            [*WORKER, peer, str(part), str(parts)], env=environment, stderr=subprocess.DEVNULL
        )
        for peer in peers
        for part in range(parts)
    ]
    for worker in workers:
        worker.wait()


def time_all(peers: list[str], seqmix: str) -> tuple[Times, Times, bool]:
    """Ours, theirs, and whether all ran.  They load together, and take the GPU in turn."""
    environment = {"TRITON_CACHE_AUTOTUNING": "1"} | dict(os.environ)
    with ExitStack() as stack:
        workers = []
        for peer in peers:
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            pipe = subprocess.PIPE
            worker = subprocess.Popen(
                [*WORKER, peer], stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True
            )
            stack.enter_context(worker)
            stack.callback(worker.kill)
            workers.append((peer, worker, log))
        command = [seqmix, "bench", "--device=cuda", "--dtype=bf16", "--tsv", *CASES]
        ours = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if not ours.stdout:
            return {}, {}, False
        theirs: Times = {}
        all_ran = ours.returncode == 0
        for peer, worker, log in workers:
            theirs |= parse(worker.communicate("\n")[0])
            if worker.returncode != 0:
                all_ran = False
                log.seek(0)
                print(f"{peer} failed:\n{log.read()}", file=sys.stderr)
    return parse(ours.stdout), theirs, all_ran


def print_table(ours: Times, theirs: Times) -> None:
    recorded = recorded_kdn_times()
    print(f"{'case':20} {'pass':7} {'seqmix, ms':>10} {'peer, ms':>10} {'ratio':>6}")
    for (case, name), ms in ours.items():
        line = f"{case:20} {name:7} {ms:10.4f}"
        peer_ms = (theirs | recorded).get((case, name))
        if peer_ms is not None:
            line += f" {peer_ms:10.4f} {peer_ms / ms:6.2f}"
        if (case, name) in recorded:
            line += "  not run: the manual's figure, from an H100"
        print(line)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seqmix", default="seqmix", help="the tool, if not that on the PATH")
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, 18),
        help="processes that compile the peers first, each with some GiB of the GPU; 0 for none",
    )
    options = parser.parse_args()
    peers = installed_peers()
    if options.jobs > 0:
        compile_peers(peers, options.jobs)
    try:
        ours, theirs, all_ran = time_all(peers, options.seqmix)
    except OSError as error:
        sys.exit(f"{parser.prog}: {error}")
    if ours:
        print_table(ours, theirs)
    return 0 if all_ran else 1


if __name__ == "__main__":
    sys.exit(main())
