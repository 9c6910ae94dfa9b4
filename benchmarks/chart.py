"""The medians of the queries suite as a dot plot."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

STYLES = {
    "library": {"label": "django-redis-indexer", "marker": "o", "color": "#c62f2f", "s": 70},
    "postgresql": {"label": "PostgreSQL", "marker": "s", "color": "#2f6690", "s": 45},
    "floor": {"label": "raw Redis", "marker": "|", "color": "#222222", "s": 110},
    "sqlite": {"label": "SQLite", "marker": "D", "color": "#5fa8a0", "s": 22},
    "rom": {"label": "rom", "marker": "^", "color": "#c99a2e", "s": 30},
    "walrus": {"label": "walrus", "marker": "v", "color": "#8d7bb5", "s": 30},
}


def draw(results, names, path):
    figure = Figure(figsize=(9, 1.4 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    for name in (name for name in STYLES if name in names):
        points = {
            y: sides[name].median for y, sides in enumerate(results.values()) if name in sides
        }
        axes.scatter(points.values(), points.keys(), zorder=3, **STYLES[name])
    axes.set_yticks(range(len(results)), [query.title for query in results])
    axes.set(xscale="log", xlabel="Median time (log scale; left is faster)")
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(FuncFormatter(duration))
    axes.grid(color="#e6e6e6")
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=150)


def duration(microseconds, position):
    return f"{microseconds:g} µs" if microseconds < 1000 else f"{microseconds / 1000:g} ms"
