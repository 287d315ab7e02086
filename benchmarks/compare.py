"""Us against each installed peer, in turns, on the same files and cores. Linux only.

python benchmarks/compare.py DATA [--tensorflow-python PATH] [--peers-python PATH] [--chart FILE.svg]
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from workloads import MEDIA, RECIPES, SAMPLES, WORKLOADS, batch_of, kind_of, make, shard_paths

HERE = Path(__file__).resolve().parent
NATIVE = HERE.parent / "torchrec_io" / "_native" / "records"
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore", "CUDA_VISIBLE_DEVICES": ""}


class Result(NamedTuple):
    workload: str
    rate: float
    peer: str  # the best one
    peer_rate: float
    waiting: float

    @property
    def ratio(self):
        return self.rate / self.peer_rate


class Contestant:
    """Stopped between its turns, so that no prefetching takes cores from another's."""

    def __init__(self, name, python, data, workload, cores=None, package=None):
        self.name, self.runs = name, []
        command = [*(["taskset", "-c", cores] if cores else []), python, HERE / "contestant.py", name, data, workload]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | QUIET | ({"PYTHONPATH": package} if package else {})
        self._process = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def wait_until_ready(self):
        if self._process.stdout.readline().strip() != "ready":
            raise SystemExit(f"{self.name} did not start.")
        os.killpg(self._process.pid, signal.SIGSTOP)

    def run(self, request):
        os.killpg(self._process.pid, signal.SIGCONT)
        print(request, file=self._process.stdin, flush=True)
        self.runs.append(json.loads(self._process.stdout.readline()))
        os.killpg(self._process.pid, signal.SIGSTOP)

    def values(self, measure="rate"):
        return [run[measure] for run in self.runs]

    @property
    def rate(self):
        return median(self.values())


@contextlib.contextmanager
def started(contestants):
    with contextlib.ExitStack() as stack:
        contestants = [stack.enter_context(contestant) for contestant in contestants]
        for contestant in contestants:
            contestant.wait_until_ready()
        yield contestants


def installed_peers(options):
    wanted = [
        ("tf.data", "tensorflow", options.tensorflow_python),
        ("tf.data parallel-reads", "tensorflow", options.tensorflow_python),
    ]
    wanted += [("DALI", "nvidia.dali", options.peers_python), ("tfrecord", "tfrecord", options.peers_python)]
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    found = {
        name: python
        for name, module, python in wanted
        if not subprocess.run([python, "-c", probe, module], capture_output=True).returncode
    }
    print("Peers:", ", ".join(found) or "none is installed", flush=True)
    return found


def media_lineup(options, workload, peers):
    """A stock DataLoader cannot stack boxes, so there our own loader runs alone."""
    if workload == "boxes":
        names = ["ours", "ours image-alone"]
    elif workload == "speech":
        names = ["ours", "ours iterable", "ours map-style", "tfrecord", "tfrecord seeking"]
    else:
        names = ["ours", "tf.data", "DALI", "tfrecord", "tfrecord tensors"]
    for name in names:
        if (reader := name.split()[0]) == "ours" or reader in peers:
            yield Contestant(name, peers.get(reader, sys.executable), options.data, workload)


def lineup(options, workload, peers):
    if kind_of(workload) in MEDIA:
        yield from media_lineup(options, workload, peers)
        return
    ours = ["ours"] if workload.endswith("mixed") else ["ours", "ours iterable", "ours map-style"]
    names = [*ours, *(name.replace("ours", "baseline") for name in ours if options.baseline)]
    for name in names if workload.endswith("mixed") else [*names, *peers]:
        if "gzip" in workload and name.endswith(("map-style", "DALI")):
            continue
        if name.startswith("tf.data") and workload in RECIPES[1:]:  # TensorFlow has no such operations
            continue
        if workload in SAMPLES and name in ("DALI", "tfrecord"):
            continue
        if workload == "packed" and name.endswith("map-style"):
            continue
        package = options.baseline if name.startswith("baseline") else None
        yield Contestant(name, peers.get(name, sys.executable), options.data, workload, package=package)
    if workload.endswith("mixed"):
        yield Contestant("ours one-source", sys.executable, options.data, kind_of(workload))


def limit_rate(data, workload, seconds):
    if kind_of(workload) in (*SAMPLES, *MEDIA):
        return 0
    program = Path(data, "limit")
    build = [
        "cc",
        "-O3",
        f"-I{NATIVE}",
        HERE / "limit.c",
        NATIVE / "crc32c.c",
        "-ljpeg",
        "-lm",
        "-pthread",
        "-o",
        program,
    ]
    if not program.exists() and subprocess.run(build).returncode:
        return 0
    arguments = [
        kind_of(workload),
        str(seconds),
        str(len(os.sched_getaffinity(0))),
        *shard_paths(data, kind_of(workload)),
    ]
    return float(subprocess.check_output([program, *arguments]))


def drop_from_page_cache(paths):
    for path in paths:
        with open(path) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(options, workload, peers):
    limits, cold = [], {}
    with started(lineup(options, workload, peers)) as contestants:
        for contestant in contestants:  # the first epoch, while nothing has the files mapped
            if contestant.name in ("ours", "tf.data") and workload not in SAMPLES:
                drop_from_page_cache(shard_paths(options.data, workload))
                contestant.run("epoch")
                cold[contestant.name] = contestant.runs.pop()["rate"]
        for _ in range(options.rounds):
            for contestant in contestants:
                contestant.run(options.seconds)
            limits.append(limit_rate(options.data, workload, min(options.seconds, 1)))
        contestants[0].run(f"gil {options.gil_seconds}")
        gil = contestants[0].runs.pop()["gil"]
        contestants[0].run(f"step {2 * batch_of(workload) / contestants[0].rate}")
        waiting = contestants[0].runs.pop()["waiting"]
    return contestants, median(limits), cold, gil, waiting


def report(workload, contestants, limit, cold, gil, waiting):
    peers = [one for one in contestants if not one.name.startswith(("ours", "baseline"))]
    best = max(peers, key=lambda peer: peer.rate, default=None)
    print(
        f"\n{workload}" + (f": a bare C loop over the uncompressed files does {limit:,.0f} records/s" if limit else "")
    )
    print(f"{gil:.1%} of our CPU time holds the GIL, which would bind at {1 / max(gil, 1e-3):.0f} cores")
    print(f"A loop whose step lasts as long as two batches take waits {waiting:.1%} of its time")
    print(
        "| reader | records/s | lowest to highest | x best peer | of the C loop | CPU us/record | peak MB | "
        "cold records/s |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for one in contestants:
        spread, ratio = (
            f"{min(one.values()):,.0f} to {max(one.values()):,.0f}",
            f"{one.rate / best.rate:.2f}" if best else "",
        )
        costs = (
            f"{median(one.values('cpu')) * 1e6:,.2f} | {max(one.values('memory')):,.0f} | "
            f"{f'{cold[one.name]:,.0f}' if one.name in cold else ''}"
        )
        share = f"{one.rate / limit:.0%}" if limit else ""
        print(f"| {one.name} | {one.rate:,.0f} | {spread} | {ratio} | {share} | {costs} |", flush=True)
    return best and Result(workload, contestants[0].rate, best.name.split()[0], best.rate, waiting)


def summarize(results):
    print("\n| workload | records/s | best peer | ratio | waiting |\n|---|--:|--:|--:|--:|")
    for one in results:
        peer = f"{one.peer_rate:,.0f} ({one.peer})"
        print(f"| {one.workload} | {one.rate:,.0f} | {peer} | {one.ratio:.1f}× | {one.waiting:.1%} |")


def chart(results):
    ratios = [(one.workload, one.ratio, one.peer) for one in results]
    scale, shapes = 420 / max(1, *(ratio for _, ratio, _ in ratios)), []
    for row, (workload, ratio, peer) in enumerate(ratios):
        y = 36 + 44 * row
        shapes.append(f'<text x="96" y="{y + 20}" text-anchor="end">{workload}</text>')
        for top, length, colour, label in (
            (y, ratio, "#c2410c", f"torchrec_io, {ratio:.1f}×"),
            (y + 17, 1, "#94a3b8", peer),
        ):
            shapes.append(f'<rect x="104" y="{top}" width="{length * scale:.0f}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{110 + length * scale:.0f}" y="{top + 12}">{label}</text>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{40 + 44 * len(ratios)}" '
        'font-family="sans-serif" font-size="13">'
    )
    title = (
        '<rect width="100%" height="100%" fill="white"/><text x="104" y="20" font-weight="bold">Records per second, '
        "against the best peer</text>"
    )
    return "\n".join([head, title, *shapes, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a folder for the workloads, about 2.5 GB")
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    parser.add_argument("--tensorflow-python", default=sys.executable, help="a Python with TensorFlow")
    parser.add_argument(
        "--peers-python", default=sys.executable, help="a Python with torch, DALI and the tfrecord package"
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--baseline", help="a folder with another build of torchrec_io, to race too")
    parser.add_argument("--gil-seconds", type=float, default=8, help="of sampling who holds the GIL")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    peers, results = {} if options.no_peers else installed_peers(options), []
    for workload in options.workloads:
        make(options.data, workload)
        if result := report(workload, *measure(options, workload, peers)):
            results.append(result)
    if results:
        summarize(results)
    if results and options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
