"""Side-by-side timing, shared by the benchmarks."""

import statistics
import time


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def side_by_side(ours, peer, budget=1.0, rounds=3):
    """Our first call, then the median warm time of each, taking turns so that both meet the same machine."""
    first, _ = seconds(ours), seconds(peer)
    times = {ours: [], peer: []}
    for _ in range(rounds):
        for function, found in times.items():
            stop = time.perf_counter() + budget / (2 * rounds)
            found.append(seconds(function))
            while time.perf_counter() < stop:
                found.append(seconds(function))
    return first, statistics.median(times[ours]), statistics.median(times[peer])


def duration(value):
    if value >= 1e5:
        return f"{value:.0e} s"
    if value >= 1:
        return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s"
    return f"{value * 1e3:.3g} ms"


def heading(title):
    print(f"\n### {title}\n\n| work | first call | warm | peer | ratio | target |\n|---|---|---|---|---|---|")


def report(work, first, warm, peer, target=None):
    ratio = peer / warm
    goal = "" if target is None else f"{target:,}x" + ("" if ratio >= target else " (missed)")
    shown = (
        f"{ratio:.0e}"
        if ratio >= 1e7
        else f"{ratio:,.0f}"
        if ratio >= 20
        else f"{ratio:.1f}"
        if ratio >= 0.1
        else f"{ratio:.2f}"
    )
    print(f"| {work} | {duration(first)} | {duration(warm)} | {duration(peer)} | {shown}x | {goal} |", flush=True)


def compare(work, ours, peer, target=None, budget=1.0):
    report(work, *side_by_side(ours, peer, budget), target)
