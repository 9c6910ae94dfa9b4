"""nearest() on embeddings of WordNet's definitions, beside pgvector if PostgreSQL has it."""

import struct
import time
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
from django.db import connection, models

from benchmarks import tables
from benchmarks.embeddings import E5, MINILM, embeddings
from benchmarks.measure import process_cpu, timed
from benchmarks.report import Table, progress
from django_redis_indexer import RedisManager, ScoreIndex, SetIndex, VectorIndex
from django_redis_indexer.engine.cache import cache
from django_redis_indexer.schema.registry import schemas
from example_project.datasets import WORDNET

ROWS, QUERIES, TURN, TOP = 100_000, 200, 20, 10
TOPIC = 0  # WordNet's adjectives: an eighth of the rows, and unlike most queries.
FILTERS = {
    "None": {},
    "10%": {"share__lt": 10},
    "1%": {"share__lt": 1},
    "One topic": {"topic": TOPIC},
}
EF_SEARCH = 40, 100, 200, 1000
NOTE = (
    "Median ms through the ORM for ten instances without their vectors, and in brackets the recall "
    "against float32 brute force. Then the mean ms of CPU in this process and both servers, which "
    "a busy machine changes less. PostgreSQL uses one core, as the library does."
)


class Corpus(NamedTuple):
    title: str
    vectors: np.ndarray  # Each has a length of 1, and its place is its key.
    topics: np.ndarray
    queries: np.ndarray
    # What the application subtracts from each. Euclidean distances then keep the cosines' order.
    centre: np.ndarray | float = 0.0

    def truths(self, filters):
        keys = np.arange(len(self.vectors))
        passes = keys % 100 < filters.get("share__lt", 100)
        keys = keys[passes & (self.topics == filters.get("topic", self.topics))]
        similarities = (self.queries @ self.vectors.T)[:, keys]
        # Some definitions are the same, so any row that is as near as the tenth will do.
        return [set(keys[own >= np.partition(own, -TOP)[-TOP] - 1e-6]) for own in similarities]


def definitions():
    """Return each sense's definition without its examples, and its lexicographer's file."""
    texts, topics = [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part}").read_text("latin1").splitlines():
            if not line.startswith(" "):
                texts.append(line.partition("|")[2].split('; "')[0].strip())
                topics.append(int(line.split()[1]))
    return texts, np.array(topics)


def minilm(data, seed):
    texts, topics = definitions()
    vectors = embeddings(MINILM, texts[:: data.step])
    order = np.random.default_rng(seed).permutation(len(vectors))
    rows = order[:-QUERIES][: data.limit or ROWS]
    topics = topics[:: data.step][rows]
    return Corpus("all-MiniLM-L6-v2", vectors[rows], topics, vectors[order[-QUERIES:]])


def e5(data):
    texts, topics = definitions()
    step = 8 * data.step
    rows = embeddings(E5, [f"passage: {text}" for text in texts[::step]])
    queries = embeddings(E5, [f"query: {text}" for text in texts[3::560][:QUERIES]])
    return Corpus("e5-small-v2", rows, topics[::step], queries)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def tenfold(real, seed):
    """Each real vector, and nine blends of it with others that are picked at random."""
    chance, size = np.random.default_rng(seed), len(real.vectors)
    blends = [unit(real.vectors + 0.7 * real.vectors[chance.permutation(size)]) for _ in range(9)]
    vectors = np.concatenate([real.vectors, *blends])
    return Corpus("blends of real vectors", vectors, np.tile(real.topics, 10), real.queries[:100])


def widened(real, seed):
    """Real vectors, turned into a space of 1,536 dimensions, with noise in all of those."""
    chance = np.random.default_rng(seed)
    turn = np.linalg.qr(chance.standard_normal((1536, 384), "f4"))[0].T
    vectors, queries = (
        unit(each @ turn + 0.01 * chance.standard_normal((len(each), 1536), "f4"))
        for each in (real.vectors, real.queries[:100])
    )
    return Corpus("widened real vectors", vectors, real.topics, queries)


def has_pgvector():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'")
        return bool(cursor.fetchone())


@contextmanager
def loaded(name, corpus, in_pgvector, filtered=True):
    size, dimensions = corpus.vectors.shape
    metric = "euclidean" if np.any(corpus.centre) else "cosine"
    field, head, form = models.BinaryField(), b"", "<f4"
    if in_pgvector:
        from pgvector.django import VectorField

        tables.execute("CREATE EXTENSION IF NOT EXISTS vector")
        field, head, form = (
            VectorField(dimensions=dimensions),
            struct.pack(">hh", dimensions, 0),
            ">f4",
        )
    indexes = [VectorIndex("embedding", dimensions=dimensions, metric=metric)]
    indexes += [SetIndex("topic"), ScoreIndex("share")] * filtered
    members = {
        "__module__": __name__,
        "topic": models.IntegerField(),
        "share": models.IntegerField(),
        "embedding": field,
        "redis_objects": RedisManager(*indexes),
    }
    model = type(name, (models.Model,), members)
    schemas.cache_clear()
    with connection.schema_editor() as editor:
        editor.create_model(model)
    statement = (
        f"COPY {model._meta.db_table} (id, topic, share, embedding) FROM STDIN (FORMAT BINARY)"
    )
    with progress(f"load {size:,} vectors"), connection.cursor() as cursor:
        with cursor.copy(statement) as copy:
            copy.set_types(["int8", "int4", "int4", "bytea"])
            for pk, vector in enumerate(corpus.vectors):
                data = head + (vector - corpus.centre).astype(form).tobytes()
                copy.write_row((pk, int(corpus.topics[pk]), pk % 100, data))
        cursor.execute(f"VACUUM ANALYZE {model._meta.db_table}")
    yield model
    with connection.schema_editor() as editor:
        editor.delete_model(model)


def by_library(model, filters, vector):
    return list(
        model.redis_objects.filter(**filters).nearest("embedding", vector).defer("embedding")[:TOP]
    )


def by_pgvector(model, filters, vector):
    from pgvector.django import CosineDistance

    rows = model.objects.filter(**filters).annotate(distance=CosineDistance("embedding", vector))
    return list(rows.order_by("distance").defer("embedding")[:TOP])


def race(servers, corpus, filters, sides):
    """``sides`` has for each title a function, and the SQL that prepares its turn."""
    pids = servers.redis.client().info()["process_id"], connection.connection.info.backend_pid
    calls, truths = {name: [] for name in sides}, corpus.truths(filters)

    def cpu():
        return time.thread_time() + sum(map(process_cpu, pids))

    used = dict.fromkeys(sides, 0.0)
    for turn, start in enumerate([0, *range(0, len(truths), TURN)]):
        for name, (find, setting) in sides.items():
            tables.execute(setting)
            own, before = [], cpu()
            for vector in corpus.queries[start : start + TURN] - corpus.centre:
                began = time.perf_counter()
                own.append((find(filters, vector), time.perf_counter() - began))
            if turn:  # The first only warms up.
                used[name] += cpu() - before
                calls[name] += own
    for name, own in calls.items():
        pages, seconds = zip(*own, strict=True)
        hits = sum(row.pk in truths[n] for n, page in enumerate(pages) for row in page)
        recall, mean_cpu = hits / (TOP * len(own)), used[name] / len(own)
        yield f"{median(seconds) * 1e3:.2f} ({recall:.3f}), CPU {mean_cpu * 1e3:.2f}"


def compared(servers, name, corpus, with_sql=False, with_graph=False):
    size, dimensions = corpus.vectors.shape
    title = f"{size:,} rows of {dimensions:,} dimensions: {corpus.title}"

    def table(more, sides):
        rows = [[each, *race(servers, corpus, filters, sides)] for each, filters in FILTERS.items()]
        return Table(title + more, ["Filter", *sides], rows, NOTE)

    with loaded(name, corpus, with_sql) as model, tables.indexed(model, workers=1):
        one_core, sql_table = "SET max_parallel_workers_per_gather = 0", model._meta.db_table
        library = {"Library": (partial(by_library, model), one_core)}
        first = timed(by_library, model, {}, corpus.queries[0])
        sql = partial(by_pgvector, model)
        tables.execute(*(f"CREATE INDEX {c}s ON {sql_table} ({c})" for c in ("topic", "share")))
        found = table(
            "", library | ({"pgvector, B-trees only": (sql, one_core)} if with_sql else {})
        )
        found.note += f" A process's first query took {first * 1e3:.0f} ms."
        yield found
        tables.execute("DROP INDEX topics, shares")
        if with_graph:
            with progress("build HNSW"):
                tables.execute(
                    "SET max_parallel_maintenance_workers = 0",
                    f"CREATE INDEX ON {sql_table} USING hnsw (embedding vector_cosine_ops)",
                    "SET hnsw.iterative_scan = strict_order",
                    "SET enable_seqscan = off",
                )
            graphs = {f"HNSW, ef_search {n}": (sql, f"SET hnsw.ef_search = {n}") for n in EF_SEARCH}
            yield table(", beside an iterative scan of pgvector's HNSW", library | graphs)
            tables.execute("RESET enable_seqscan")


def memory(servers, corpus):
    client, size = servers.redis.client(), len(corpus.vectors)
    with loaded("Bare", corpus, in_pgvector=False, filtered=False) as model:
        before = client.info("memory")["used_memory"]
        with tables.indexed(model, workers=1):
            in_redis, kept = client.info("memory")["used_memory"] - before, cache().bytes
            for vector in corpus.queries:
                by_library(model, {}, vector)
            rows = [["Redis", in_redis / size], ["A process", (cache().bytes - kept) / size]]
    return Table(f"Memory of {size:,} rows with only a VectorIndex", ["", "Bytes a row"], rows)


def run(servers, data, options):
    parts, real, with_sql = options.suites["vectors"], minilm(data, options.seed), has_pgvector()
    if "memory" in parts:
        yield memory(servers, real)
    if "recall" in parts:
        yield from compared(servers, "Meaning", real, with_sql, with_graph=with_sql)
        yield from compared(servers, "Alike", alike := e5(data), with_sql)
        centred = alike._replace(
            title=f"{alike.title}, less its mean", centre=alike.vectors.mean(0)
        )
        yield from compared(servers, "Centred", centred)
    if "wide" in parts:
        yield from compared(servers, "Wide", widened(real, options.seed))
    if "million" in parts:
        yield from compared(servers, "Million", tenfold(real, options.seed))
