"""Models for the tests of the QuerySet and of what uses it."""

from django.db import models

from django_redis_indexer import (
    AutocompleteIndex,
    GeoIndex,
    LexIndex,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)


class Named(models.Model):
    name = models.CharField(max_length=50, unique=True)

    redis_objects = RedisManager(LexIndex("name"), AutocompleteIndex("name"))

    class Meta:
        abstract = True
        ordering = ["-name"]

    def __str__(self):
        return self.name


class Author(Named):
    pass


class Genre(Named):
    pass


class CuriousAuthor(Author):
    """Runs code of its own, which needs the database, whenever it is loaded."""

    class Meta:
        proxy = True

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.first_name = self.name.split()[0]

    @classmethod
    def from_db(cls, db, field_names, values, **options):
        author = super().from_db(db, field_names, values, **options)
        author.written = author.books.count()
        return author


SHARED = (
    LexIndex("title", substring=True),
    AutocompleteIndex("title", rank_by="pages"),
    SetIndex("isbn"),
    ScoreIndex("year"),
    ScoreIndex("pages"),
    WordIndex("blurb"),
    GeoIndex("setting", lat="lat", lon="lon"),
    LexIndex("genres__name"),
)


class Book(models.Model):
    title = models.CharField(max_length=50)
    isbn = models.CharField(max_length=20, unique=True)
    year = models.IntegerField(default=2000)
    pages = models.IntegerField(default=0)
    blurb = models.TextField(default="")
    lat = models.FloatField(null=True, blank=True)
    lon = models.FloatField(null=True, blank=True)
    printed = models.DateField(null=True, blank=True)
    listed = models.BooleanField(default=True)
    note = models.CharField(max_length=50, default="")
    author = models.ForeignKey(Author, models.CASCADE, null=True, related_name="books")
    prequel = models.OneToOneField("self", models.SET_NULL, null=True, related_name="sequel")
    genres = models.ManyToManyField(Genre, related_name="books")

    redis_objects = RedisManager(*SHARED, SetIndex("author"), store="__all__", partitions=2)
    on_sale = RedisManager(*SHARED, store=["printed"], condition=models.Q(listed=True))

    class Meta:
        get_latest_by = "pages"

    def __str__(self):
        return self.title
