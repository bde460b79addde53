"""Taking medians fairly, and printing them as Markdown tables."""

import statistics


def medians(contenders, repeats):
    """Run each in turn, so that a change in the machine's load hits all alike."""
    figures = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, measure in contenders.items():
            figures[name].append(measure())
    return {name: statistics.median(values) for name, values in figures.items()}


def duration(seconds):
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def verdict(ratio, target):
    """The cells for a ratio that should be at most `target`."""
    return (
        f"{ratio:.2f}",
        "-" if target is None else f"{target:.2f}{'' if ratio <= target else ', missed'}",
    )
