"""Indexes and conditions through each kind of relation follow a change at either end."""

import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import django
import pytest
from django.db import models, transaction
from django.db.models import CASCADE, SET_NULL, CharField, F, ForeignKey, IntegerField, Q
from django.utils import timezone

from django_redis_indexer import RedisManager, SetIndex, WordIndex
from tests.support.fields import Code, CodeField
from tests.support.marks import slow
from tests.support.writes import answered_by, assert_synced, committing, held, names, rebuild

pytestmark = committing


def text(**options):
    return CharField(max_length=20, **options)


def follow(owners, *writes):
    """Each write changes some record, and is synced."""
    for write in writes:
        before = [held(model) for model in owners]
        write()
        assert [held(model) for model in owners] != before
        assert_synced(*owners)


def saving(instance, **changes):
    def write():
        for name, value in changes.items():
            setattr(instance, name, value)
        instance.save()

    return write


def test_an_explicit_link_model(either_way, scratch):
    class Venue(scratch.Model):
        city = text()

    class Act(scratch.Model):
        venues = models.ManyToManyField(Venue, through="Gig")
        redis_objects = RedisManager(SetIndex("venues__city"), SetIndex("gig__fee"))

    class Gig(scratch.Model):
        act, venue = ForeignKey(Act, CASCADE), ForeignKey(Venue, CASCADE)
        fee = IntegerField(default=0)

    scratch.create()
    one, two = Act.objects.create(), Act.objects.create()
    leeds, hull = Venue.objects.create(city="Leeds"), Venue.objects.create(city="Hull")
    gig = Gig(act=one, venue=leeds)
    rebuild(Act)
    follow(
        [Act],
        gig.save,
        saving(gig, fee=5),
        saving(gig, act=two),
        saving(gig, venue=hull),
        saving(hull, city="York"),
        lambda: one.venues.add(leeds, through_defaults={"fee": 7}),
        gig.delete,
        leeds.delete,
    )


def test_keys_alone_follow_the_deletion_of_what_they_point_to(either_way, scratch):
    class Topic(scratch.Model):
        pass

    class Post(scratch.Model):
        main = ForeignKey(Topic, SET_NULL, null=True, related_name="+")
        topics = models.ManyToManyField(Topic)
        friends = models.ManyToManyField("self")
        redis_objects = RedisManager(SetIndex("main"), SetIndex("topics"), SetIndex("friends"))

    scratch.create()
    first, second = Topic.objects.create(), Topic.objects.create()
    post, friend, third = (Post.objects.create(main=first) for _ in range(3))
    post.topics.add(second)
    rebuild(Post)
    follow(
        [Post],
        first.delete,
        second.delete,
        lambda: post.friends.add(friend, third),
        lambda: third.friends.remove(post),
        friend.delete,
    )


def test_one_to_one_keys(either_way, scratch):
    class Account(scratch.Model):
        name = text()
        redis_objects = RedisManager(SetIndex("profile__city"))

    class Profile(scratch.Model):
        account = models.OneToOneField(Account, CASCADE, primary_key=True)
        city = text()
        redis_objects = RedisManager(SetIndex("account__name"), SetIndex("city"))

    scratch.create()
    rebuild(Account, Profile)
    account = Account(name="Ann")
    profile = Profile(account=account, city="Leeds")
    follow(
        [Account, Profile],
        account.save,
        profile.save,
        saving(account, name="Anna"),
        saving(profile, city="Hull"),
        profile.delete,
        lambda: Profile.objects.create(account=account),
        account.delete,
    )


def test_parents_and_children(either_way, scratch):
    class Team(scratch.Model):
        name = text()

    class Person(scratch.Model):
        name = text()
        team = ForeignKey(Team, SET_NULL, null=True)
        redis_objects = RedisManager(SetIndex("name"), SetIndex("team__name"))

    class Player(Person):
        pass

    class Keeper(Player):
        saves = IntegerField(default=0)
        redis_objects = RedisManager(SetIndex("name"), SetIndex("saves"), SetIndex("team__name"))

    scratch.create()
    owners = [Person, Player, Keeper]
    rebuild(*owners)
    team = Team.objects.create(name="Reds")
    keeper = Keeper(name="Kim", team=team)
    follow(
        owners,
        keeper.save,
        lambda: Player.objects.create(name="Pat"),
        saving(keeper, saves=3, name="Kit"),
        lambda: saving(Person.objects.get(name="Kit"), name="Kay")(),
        saving(team, name="Blues"),
    )
    assert [model.redis_objects.filter(name="Kay").count() for model in owners] == [1, 1, 1]
    assert Keeper.redis_objects.filter(saves=3).update(name="Kai") == 1
    follow(
        owners,
        lambda: Keeper.objects.get().delete(keep_parents=True),
        lambda: Person.objects.get(name="Pat").delete(),
    )


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Database cascades came in Django 6.1.")
def test_deletes_that_the_database_carries_on(scratch):
    class Country(scratch.Model):
        pass

    class Town(scratch.Model):
        country = ForeignKey(Country, models.DB_CASCADE)

    class Shop(scratch.Model):
        town = ForeignKey(Town, models.DB_CASCADE)
        supplier = ForeignKey(Town, models.DB_SET_NULL, null=True, related_name="+")
        redis_objects = RedisManager(SetIndex("supplier"))

    scratch.create()
    towns = [Town.objects.create(country=Country.objects.create()) for _ in range(4)]
    Shop.objects.create(town=towns[0], supplier=towns[1])
    Shop.objects.create(town=towns[2], supplier=towns[3])
    rebuild(Shop)
    deleted = towns[1], towns[0], towns[3].country, towns[2].country
    follow([Shop], *(row.delete for row in deleted))


KEYS = {
    "custom": (lambda: CodeField(max_length=20, primary_key=True), Code("a")),
    "text": (lambda: text(primary_key=True), 'it\'s "é😀"\\\n%s'),
    "uuid": (lambda: models.UUIDField(primary_key=True), uuid.UUID(int=2**100 + 5)),
    "bigint": (lambda: models.BigIntegerField(primary_key=True), 2**63 - 1),
    "date": (lambda: models.DateField(primary_key=True), date(2020, 2, 29)),
    "datetime": (
        lambda: models.DateTimeField(primary_key=True),
        datetime(2020, 2, 29, 1, 2, 3, 456, UTC),
    ),
    "decimal": (
        lambda: models.DecimalField(primary_key=True, max_digits=6, decimal_places=2),
        Decimal("10.10"),
    ),
}


@slow
@pytest.mark.parametrize("kind", KEYS)
def test_the_journal_carries_any_key(scratch, kind):
    field, key = KEYS[kind]

    class Owner(scratch.Model):
        id, name = field(), text()
        redis_objects = RedisManager(SetIndex("name"))

    class Pet(scratch.Model):
        pk = models.CompositePrimaryKey("owner_id", "number")
        owner, number = ForeignKey(Owner, CASCADE), IntegerField()
        redis_objects = RedisManager(SetIndex("owner__name"))

    scratch.create()
    rebuild(Owner, Pet)
    follow(
        [Owner, Pet],
        lambda: Owner.objects.create(pk=key, name="Ann"),
        lambda: Pet.objects.create(owner_id=key, number=1),
        lambda: Owner.objects.update(name="Bob"),
        lambda: Pet.objects.update(number=2),
        Pet.objects.all().delete,
        Owner.objects.all().delete,
    )


@pytest.fixture
def blog(scratch):
    class Author(scratch.Model):
        banned = models.BooleanField(default=False)
        least = IntegerField(default=0)

    class Story(scratch.Model):
        name, votes = text(), IntegerField(default=1)
        author = ForeignKey(Author, CASCADE)
        redis_objects = RedisManager(
            SetIndex("name"),
            WordIndex("name"),
            condition=Q(votes__range=(F("author__least"), 100), approval__given=True),
        )

    class Approval(scratch.Model):
        story = ForeignKey(Story, CASCADE)
        given = models.BooleanField(default=True)

    scratch.create()
    author = Author.objects.create()
    shown, hidden = (Story.objects.create(name=f"{n} tale", author=author) for n in ("in", "out"))
    for _ in range(2):
        Approval.objects.create(story=shown)
    rebuild(Story)
    return Story, author, shown, hidden


def test_rows_enter_and_leave_a_condition(either_way, blog):
    Story, author, shown, hidden = blog
    approval = hidden.approval_set.model(story=hidden)
    follow(
        [Story],
        saving(shown, votes=101),
        saving(shown, votes=5),
        approval.save,
        saving(author, least=3),
        saving(author, least=0),
        saving(approval, given=False),
    )
    synced = held(Story)
    rebuild(Story)
    assert held(Story) == synced


def test_a_condition_holds_in_sql_too(blog):
    Story, _, shown, _ = blog
    R = Story.redis_objects
    assert names(R.to_queryset()) == ["in tale"]
    with transaction.atomic():
        assert R.update(votes=2) == 1
        with answered_by("sql"):
            assert list(R.all()) == list(R.search("tale")) == [shown]
            assert R.facets("name") == {"name": {"in tale": 1}}
    R.all().delete()
    assert list(Story.objects.values_list("name", "votes")) == [("out tale", 1)]


def test_a_condition_ignores_the_active_time_zone(scratch):
    class Event(scratch.Model):
        at = models.DateTimeField()
        redis_objects = RedisManager(condition=Q(at__hour=13))

    scratch.create()
    rebuild(Event)
    with timezone.override("Asia/Tokyo"):
        event = Event.objects.create(at=datetime(2020, 1, 1, 12, tzinfo=UTC))
        assert list(Event.redis_objects.all()) == list(Event.redis_objects.to_queryset()) == [event]
