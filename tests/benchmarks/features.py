"""Each feature through each interface, on a small and a large input, and how its cost grows."""

import functools
import gc
import statistics
import time
import tracemalloc

from . import feature_cases
from .report import duration, medians, row, table

LEAST_SECONDS = 0.02  # of samples for each repeat, so that quick work has many


def sample(case, size):
    """The wall time, and the CPU time of this process or of the command that the case runs."""
    clock = getattr(case, "cpu_clock", time.process_time)
    with case(size) as work:
        wall, cpu = time.perf_counter(), clock()
        work()
        return time.perf_counter() - wall, clock() - cpu


def cost(case, size, repeats):
    sample(case, size)  # loads modules, starts agents and has their frames made
    gc.collect()
    samples, enough = [], time.monotonic() + LEAST_SECONDS * repeats
    while len(samples) < repeats or time.monotonic() < enough:
        samples.append(sample(case, size))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def peak_memory(case, size):
    with case(size) as work:
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def times(cases, repeats):
    table("Features", "Work", "Small N", "Wall", "CPU", "Large N", "Wall", "CPU")
    for work, (case, *sizes) in cases.items():
        cells = [(f"{n:,}", *map(duration, cost(case, n, repeats))) for n in sizes]
        row(work, *cells[0], *cells[1])


def beside_others(pairs, repeats):
    def wall(case, size, units):
        return cost(case, size, 1)[0] / units

    table("Beside another way, wall time", "Work", "iflow_sync", "The other", "Ratio")
    for work, (*cases, size, units) in pairs.items():
        contenders = {case: functools.partial(wall, case, size, units) for case in cases}
        ours, theirs = medians(contenders, repeats).values()
        row(work, duration(ours), duration(theirs), f"{ours / theirs:.2f}")


def growth(cases, repeats):
    """Ten small jobs take turns with a large one, so that both meet the same machine."""

    def cpu(case, size, runs):
        gc.collect()  # or one size would pay for a collection that the other made due
        return statistics.mean(sample(case, size)[1] for _ in range(runs))

    table("Ten times the job", "Work", "N", "CPU, times", "Peak memory, times", "Peak memory")
    for work in feature_cases.GROWING:
        case, _, large = cases[work]
        sizes = large // 10, large
        for size in sizes:
            sample(case, size)
        contenders = {size: functools.partial(cpu, case, size, large // size) for size in sizes}
        before, after = medians(contenders, repeats).values()
        low, high = (peak_memory(case, size) for size in sizes)
        factors = f"{after / before:.1f}", f"{high / low:.1f}"
        row(work, "{:,} to {:,}".format(*sizes), *factors, f"{high / 2**20:.1f} MiB")


def main(repeats):
    with feature_cases.running() as ends:
        cases = feature_cases.features(ends)
        times(cases, repeats)
        beside_others(feature_cases.pairs(ends), repeats)
        growth(cases, repeats)
