"""Plot the cumulative distribution of completion latency. This needs matplotlib, from the optional extra `plot`."""

from pathlib import Path

from matplotlib.figure import Figure

from fim_lsp.benchmarks.typing_replay import ReplayCounters

# Request kind, legend label and line style.
CURVES = (("key", "after a keystroke", "-"), ("jump", "after a cursor jump", "--"))


def plot_latencies(counters_by_client: dict[str, ReplayCounters], output_path: Path) -> None:
    figure = Figure(figsize=(7.6, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, (client_name, counters) in enumerate(counters_by_client.items()):
        for request_kind, label, line_style in CURVES:
            # The baseline's cache hits have a latency of 0, which a log scale cannot show.
            latencies_ms = [max(1, latency_ms) for latency_ms in counters.latencies_ms[request_kind]]
            if latencies_ms:
                axes.ecdf(latencies_ms, label=f"{client_name}, {label}", color=f"C{index}", linestyle=line_style)
    axes.set(xscale="log", xlabel="suggestion latency, ms", ylabel="cumulative fraction of requests")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(output_path)
