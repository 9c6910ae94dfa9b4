"""A forum with word lookups under every kind of relation, and the same queries for the ORM.

Texts are plain words with spaces between them, so each word lookup has a regex that means the same.
The ORM, given that regex on the same path, is the oracle.
"""

import operator
import random
from typing import NamedTuple

from django.db import connection, models
from django.db.models import Q

from django_redis_indexer import AutocompleteIndex, RedisManager, ScoreIndex, SetIndex, WordIndex
from tests.support.scratch import Scratch

WORDS = ["sea", "seal", "old", "older", "town", "spam"]
# Each path from a post, as a prefix of lookups. All lead to a text, a score and a flag.
TO_ONE = ["", "author__", "author__team__"]
TO_MANY = ["comments__", "tags__", "comments__author__", "comments__replies__", "author__badges__"]


class Entry(Scratch):
    text = models.CharField(max_length=60, null=True)
    score = models.IntegerField(null=True)
    flag = models.IntegerField()  # It has no index.

    class Meta(Scratch.Meta):
        abstract = True


def define(create):
    """Return the models, each after those that it refers to."""

    @create
    class Team(Entry):
        pass

    @create
    class Author(Entry):
        team = models.ForeignKey(Team, models.SET_NULL, null=True)

    @create
    class Badge(Entry):
        author = models.ForeignKey(Author, models.CASCADE, related_name="badges")

    @create
    class Tag(Entry):
        pass

    @create
    class Post(Entry):
        title = models.CharField(max_length=60)
        author = models.ForeignKey(Author, models.SET_NULL, null=True)
        tags = models.ManyToManyField(Tag)
        mark = models.IntegerField(default=0)

    @create
    class Comment(Entry):
        post = models.ForeignKey(Post, models.CASCADE, related_name="comments")
        author = models.ForeignKey(Author, models.SET_NULL, null=True)
        mark = models.IntegerField(default=0)

    @create
    class Reply(Entry):
        comment = models.ForeignKey(Comment, models.CASCADE, related_name="replies")

    indexes = [WordIndex("title")]
    for path in TO_ONE + TO_MANY:
        text = f"{path}text"
        indexes += [WordIndex(text), AutocompleteIndex(text), ScoreIndex(f"{path}score")]
    Post.add_to_class("redis_objects", RedisManager(*indexes, store="__all__"))
    Comment.add_to_class("redis_objects", RedisManager(SetIndex("post"), WordIndex("text")))
    return Team, Author, Badge, Tag, Post, Comment, Reply


def has(words):
    return f"(^| ){words}( |$)"


def has_all(patterns):
    """One regex, since two lookups under a negation could each find another related row."""
    return "^" + "".join(f"(?=(.* )?{pattern}( |$))" for pattern in patterns)


class Pair(NamedTuple):
    """A Q or a QuerySet for `redis_objects`, and its equivalent for `objects`."""

    ours: object
    theirs: object


def both(function, *pairs):
    return Pair(*(function(*sides) for sides in zip(*pairs, strict=True)))


class Forum:
    def __init__(self, create, seed, posts=24):
        self.models = define(create)
        self.Team, self.Author, self.Badge, self.Tag = self.models[:4]
        self.Post, self.Comment, self.Reply = self.models[4:]
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.size, self.story = posts, []
        teams = self.add(self.Team, 3)
        self.authors = self.add(self.Author, 6, team_id=[*teams, None])
        self.add(self.Badge, 10, author_id=self.authors)
        self.tags = self.add(self.Tag, 6)
        self.add_posts(posts)

    # Rows.

    def chance(self, probability):
        return self.random.random() < probability

    def sentence(self):
        return " ".join(self.random.choices(WORDS, k=self.pick([0, 1, 1, 2, 2, 3])))

    def values(self):
        text = None if self.chance(0.1) else self.sentence()
        return {"text": text, "score": self.pick([None, 1, 1, 2, 2, 3]), "flag": self.pick([0, 1])}

    def add(self, model, count, **choices):
        rows = [
            model(**self.values(), **{name: self.pick(some) for name, some in choices.items()})
            for _ in range(count)
        ]
        return [row.pk for row in model.objects.bulk_create(rows)]

    def add_posts(self, count):
        authors, titles = [*self.authors, None], [self.sentence() for _ in range(count)]
        posts = self.add(self.Post, count, author_id=authors, title=titles)
        comments = self.add(self.Comment, 2 * count, post_id=posts, author_id=authors)
        self.add(self.Reply, 2 * count, comment_id=comments)
        Link = self.Post.tags.through
        links = [Link(post_id=post, tag_id=tag) for post in posts for tag in self.tags]
        Link.objects.bulk_create(link for link in links if self.chance(0.3))

    def replace_deleted_posts(self):
        missing = self.size - self.Post.objects.count()
        if missing > self.size // 4:
            self.add_posts(missing)

    def some_keys(self, model, count):
        keys = sorted(keys_of(model.objects))
        return self.random.sample(keys, min(count, len(keys)))

    def change(self, model=None):
        """Change a few rows through the ORM."""
        model = model or self.pick(self.models)
        model.objects.filter(pk__in=self.some_keys(model, 2)).update(**self.values())

    # Queries.

    def told(self, *details):
        """Describe the latest query in one string, since pytest cuts other messages short."""
        return "\n".join([*self.story, *details])

    def word_lookup(self, path):
        words = self.random.sample(WORDS, self.pick([1, 1, 2, 2]))
        starts = [word[: self.random.randint(1, 5)] for word in words]
        unfinished = [*words[:-1], starts[-1]]
        name, typed, regex = self.pick(
            [
                *[("contains_word", words, has_all(words))] * 3,
                ("contains_any_word", words, has(f"({'|'.join(words)})")),
                ("contains_phrase", words, has(" ".join(words))),
                *[("autocomplete", starts, has_all(f"{start}[a-z]*" for start in starts))] * 2,
                ("autocomplete_phrase", unfinished, has(" ".join(unfinished) + "[a-z]*")),
            ]
        )
        return Pair(Q((f"{path}text__{name}", " ".join(typed))), Q((f"{path}text__regex", regex)))

    def lookup(self):
        path = self.focus if self.chance(0.75) else self.pick(self.allowed)
        if path.count("__") == 2 and self.chance(0.3):  # The row halfway along the path.
            path = path.partition("__")[0] + "__"
        self.paths.add(path)
        # Under XOR, the ORM's join may drop a row that has no author, though the other side holds.
        # A word lookup through a foreign key makes no join, and keeps that row.
        if self.chance(0.6) and not (self.xor and path and path in TO_ONE):
            return self.word_lookup(path)
        if self.unindexed and self.chance(0.5):
            q = Q((f"{path}flag", self.pick([0, 1])))
        else:
            name, value = self.pick([("exact", 1), ("gte", 2), ("in", [1, 3]), ("isnull", True)])
            q = Q((f"{path}score__{name}", value))
        return Pair(q, q)

    def q(self, depth):
        if not depth:
            return self.lookup()
        if self.chance(0.2):
            return both(operator.invert, self.q(depth - 1))
        join = self.pick([*[operator.and_] * 4, operator.or_, operator.or_, *self.xor])
        return both(join, self.q(depth - 1), self.q(self.random.randrange(depth)))

    def search(self):
        """Return a text for search() in a post's own fields, and a Q of the same rows."""
        one, two = self.random.sample(WORDS, 2)

        def either(words):
            return Q(title__regex=has(words)) | Q(text__regex=has(words))

        return self.pick(
            [
                (one, either(one)),
                (f"{one} {two}", either(one) & either(two)),
                (f"{one} OR {two}", either(one) | either(two)),
                (f"{one} -{two}", either(one) & ~either(two)),
                (f"-{one}", ~either(one)),
                (f'"{one} {two}"', either(f"{one} {two}")),
                (f"{one}*", either(f"{one}[a-z]*")),
            ]
        )

    def posts(self, paths):
        """Return a random query, whose lookups are on these paths, and mostly on one of them."""
        self.allowed, self.focus, self.unindexed = paths, self.pick(paths), self.chance(0.3)
        self.story, self.paths = [], set()
        # MySQL's own XOR is NULL if either side is, where an index follows PostgreSQL.
        self.xor = [operator.xor] * 2 * (self.chance(0.4) and connection.vendor != "mysql")
        every = rows = Pair(self.Post.redis_objects.all(), self.Post.objects.all())
        for _ in range(self.pick([1, 1, 1, 2, 2, 3])):
            q = self.q(self.pick([0, 1, 1, 1, 2]))
            call = self.pick(["filter"] * 7 + ["exclude"] * 2 + ["operator"] * bool(self.story))
            if call == "operator":
                join = self.pick([operator.and_, operator.or_, *self.xor])
                rows = both(join, rows, both(lambda rows, q: rows.filter(q), every, q))
                call = join.__name__
            else:
                rows = both(lambda rows, q, call=call: getattr(rows, call)(q), rows, q)
            self.story.append(f"{call}({q.ours})")
        if self.chance(0.15):
            text, q = self.search()
            rows = Pair(rows.ours.search(text, fields=["title", "text"]), rows.theirs.filter(q))
            self.story.append(f"search({text!r})")
        return rows


def keys_of(rows):
    return set(rows.values_list("pk", flat=True))
