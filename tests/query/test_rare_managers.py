"""Managers with state or methods of their own, and rarer subqueries, joins and sessions."""

import copy

import pytest
from django.db import DatabaseError, connection
from django.db.models import (
    CASCADE,
    DO_NOTHING,
    Avg,
    BooleanField,
    CharField,
    DecimalField,
    ForeignKey,
    IntegerField,
    Manager,
    ManyToManyField,
    OuterRef,
    Q,
    QuerySet,
)
from django.db.models.expressions import RawSQL

from django_redis_indexer import RedisManager, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.query.queryset import RedisQuerySet
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401

pytestmark = pytest.mark.usefixtures("default_settings")


@pytest.fixture
def make(create, build):
    """Rows 1..4: odd ones are tenant 1's; price is 10 * pk; row 3 is not live."""

    def make(**members):
        usual = {
            "__module__": __name__,
            "tenant": IntegerField(default=1),
            "price": IntegerField(default=0),
            "title": CharField(max_length=20, default="old boat"),
            "live": BooleanField(default=True),
            "redis_objects": RedisManager(*indexes(), store="__all__"),
        }
        model = create(type("Item", (Scratch,), usual | members))
        QuerySet(model).bulk_create(
            model(pk=n, tenant=2 - n % 2, price=10 * n, live=n != 3) for n in range(1, 5)
        )
        build(model)
        return model

    return make


def indexes():
    return SetIndex("tenant"), ScoreIndex("price"), SetIndex("live"), WordIndex("title")


class Scoped(Manager):
    tenant = None

    def for_tenant(self, tenant):  # As Django's own db_manager() does.
        other = copy.copy(self)
        other.tenant = tenant
        return other

    def get_queryset(self):
        rows = super().get_queryset()
        return rows if self.tenant is None else rows.filter(tenant=self.tenant)


def test_state_on_a_copy_of_the_manager_reads(make):
    model = make(objects=Scoped())
    assert keys(model.redis_objects.for_tenant(1).all()) == keys(model.objects.for_tenant(1).all())


def test_state_on_a_copy_of_the_manager_deletes(make):
    model = make(objects=Scoped())
    model.redis_objects.for_tenant(1).all().delete()
    assert keys(model.objects.all()) == [2, 4]


def test_state_that_a_method_sets_on_the_manager(make):
    class Setting(Scoped):
        def for_tenant(self, tenant):
            self.tenant = tenant
            return self.get_queryset()

    model = make(objects=Setting())
    assert keys(model.redis_objects.for_tenant(1)) == [1, 3]


def test_state_that_a_method_reads_is_current(make):
    class Mine(Manager):
        def __init__(self):
            super().__init__()
            self.tenant = None

        def mine(self):
            return self.filter(tenant=self.tenant)

    model = make(objects=Mine())
    for tenant in (1, 2):
        model.objects.tenant = tenant
        assert keys(model.redis_objects.mine()) == keys(model.objects.mine())


def test_get_queryset_with_an_argument(make):
    class Soft(Manager):
        def get_queryset(self, dead=False):
            return super().get_queryset().filter(live=not dead)

        def dead(self):
            return self.get_queryset(dead=True)

    model = make(objects=Soft())
    assert keys(model.redis_objects.dead()) == keys(model.objects.dead())


class BySuper(Manager):
    def cheap(self):
        return super().get_queryset().filter(price__lt=100)


def test_super_get_queryset_keeps_the_condition(make):
    model = make(objects=BySuper(), redis_objects=RedisManager(*indexes(), condition=Q(live=True)))
    assert keys(model.redis_objects.cheap()) == [1, 2, 4]


def test_super_get_queryset_keeps_the_subclass_filter(make):
    class OfTenant(RedisManager):
        def get_queryset(self):
            return super().get_queryset().filter(tenant=1)

    model = make(objects=BySuper(), redis_objects=OfTenant(*indexes()))
    assert keys(model.redis_objects.cheap()) == [1, 3]


def test_super_get_queryset_can_search(make):
    assert keys(make(objects=BySuper()).redis_objects.cheap().search("boat")) == [1, 2, 3, 4]


def test_attribute_that_the_manager_puts_on_its_queryset(make):
    class Rows(QuerySet):
        tenant = None

        def mine(self):
            return self.filter(tenant=self.tenant) if self.tenant else self

    class Mgr(Manager.from_queryset(Rows)):
        def get_queryset(self):
            rows = super().get_queryset()
            rows.tenant = 1
            return rows

    model = make(objects=Mgr())
    assert keys(model.redis_objects.mine()) == keys(model.objects.mine())


def test_manager_that_makes_another_of_its_class(make):
    class Mgr(Scoped):
        def __init__(self, tenant=None):
            super().__init__()
            self.tenant = tenant

        def for_tenant(self, tenant):
            other = type(self)(tenant)
            other.model = self.model
            return other

    model = make(objects=Mgr())
    assert keys(model.redis_objects.for_tenant(1).all()) == keys(model.objects.for_tenant(1).all())


def test_manager_that_looks_at_the_related_instance(create, build):
    class Mgr(Manager):
        def get_queryset(self):
            rows, owner = super().get_queryset(), getattr(self, "instance", None)
            return rows.filter(tenant=owner.tenant) if owner else rows

    @create
    class Cat(Scratch):
        tenant = IntegerField()

    @create
    class Item(Scratch):
        cat = ForeignKey(Cat, CASCADE, related_name="items")
        tenant = IntegerField()
        objects = Mgr()
        redis_objects = RedisManager(SetIndex("cat"), SetIndex("tenant"))

    cat = Cat.objects.create(tenant=1)
    for n in (1, 2):
        Item.objects.create(pk=n, cat=cat, tenant=n)
    build(Item)
    assert keys(cat.items(manager="redis_objects").all()) == keys(cat.items.all())


@pytest.fixture
def offers(create):
    @create
    class Offer(Scratch):
        amount = DecimalField(max_digits=5, decimal_places=2)

    Offer.objects.create(amount="10.50")
    return Offer.objects


def test_subquery_of_another_number_type(make, offers):
    model = make()
    assert keys(model.redis_objects.filter(price__in=offers.values("amount"))) == keys(
        model.objects.filter(price__in=offers.values("amount"))
    )


def test_subquery_of_an_average(make):
    model = make()
    QuerySet(model).filter(pk=3).update(price=11)
    mean = (
        model.objects.filter(tenant=1).values("tenant").annotate(a=Avg("price")).values("a")
    )  # 10.5
    assert keys(model.redis_objects.exclude(price__in=mean)) == keys(
        model.objects.exclude(price__in=mean)
    )


@pytest.mark.parametrize("how", ["union", "rawsql", "extra"])
def test_correlated_subquery(make, offers, how):
    model = make()
    inner = {
        "union": lambda: (
            offers.filter(amount=0)
            .values("pk")
            .union(offers.filter(amount__gt=OuterRef("price")).values("pk"))
        ),
        "rawsql": lambda: offers.filter(amount__gt=RawSQL("scratch_item.price", [])).values("pk"),
        "extra": lambda: offers.extra(where=["amount > scratch_item.price"]).values("pk"),
    }[how]
    expected = keys(model.objects.filter(pk__in=inner()))
    assert keys(model.redis_objects.filter(pk__in=inner())) == expected


def sql(*statements):
    with connection.cursor() as cursor:
        for each in statements:
            cursor.execute(each)


@pytest.fixture
def two(make):
    """On MySQL, another tenant's database with a table of the same name, and one row."""
    if connection.vendor != "mysql":
        pytest.skip("MySQL")
    model, home = make(), connection.settings_dict["NAME"]
    assert keys(model.redis_objects.all()) == [1, 2, 3, 4]
    sql(
        "CREATE DATABASE two",
        "CREATE TABLE two.scratch_item LIKE scratch_item",
        "INSERT INTO two.scratch_item (id, tenant, price, title, live) "
        "VALUES (1, 9, 999, 'secret', 1)",
    )
    yield model, home
    sql(f"USE {home}", "DROP DATABASE two")


def test_mysql_use_reads(two):
    model, _ = two
    sql("USE two")
    assert list(model.redis_objects.values_list("pk", "price")) == list(
        model.objects.values_list("pk", "price")
    )


@pytest.fixture(params=[True, False])
def triggers(request, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"TRIGGERS": request.param}


def test_mysql_use_writes(triggers, two):
    model, home = two
    sql("USE two")
    row = model.objects.get(pk=1)
    row.save()
    sql(f"USE {home}")
    assert model.redis_objects.get(pk=1).title == model.objects.get(pk=1).title


def test_postgresql_role_without_select(make):
    if connection.vendor != "postgresql":
        pytest.skip("PostgreSQL")
    model = make()
    model.redis_objects.count()
    sql("CREATE ROLE outsider", "SET ROLE outsider")
    try:
        with pytest.raises(DatabaseError):
            list(model.objects.all())
        with pytest.raises(DatabaseError):
            list(model.redis_objects.all())
    finally:
        sql("RESET ROLE", "DROP ROLE outsider")


def test_xor_in_the_default_manager(make):
    class Visible(Manager):
        def get_queryset(self):
            return super().get_queryset().filter(Q(tenant=1) ^ Q(flag=1))

    model = make(
        objects=Visible(),
        flag=IntegerField(null=True),
        redis_objects=RedisManager(SetIndex("tenant"), SetIndex("flag"), store="__all__"),
    )
    assert keys(model.redis_objects.all()) == keys(model.objects.all())


def test_xor_of_unindexed_fields_updates_the_same_rows(make):
    model = make(a=IntegerField(default=1), b=IntegerField(null=True))
    wanted = Q(a=1) ^ Q(b=1)
    assert model.redis_objects.filter(wanted).update(price=0) == model.objects.filter(
        wanted
    ).update(price=1)


def test_count_of_a_slice_ordered_through_many(create, build):
    @create
    class Item(Scratch):
        redis_objects = RedisManager()

    @create
    class Part(Scratch):
        item = ForeignKey(Item, CASCADE)

    item = Item.objects.create()
    Part.objects.bulk_create([Part(item=item), Part(item=item)])
    build(Item)

    def page(manager):
        return manager.order_by("part__id")[:5]

    assert (
        page(Item.redis_objects).count()
        == page(Item.objects).count()
        == len(page(Item.redis_objects))
    )


def test_subquery_of_decimals_in_the_default_manager(make, offers):
    class Offered(Manager):
        def get_queryset(self):
            return super().get_queryset().filter(price__in=offers.values("amount"))

    model = make(objects=Offered())
    assert keys(model.redis_objects.all()) == keys(model.objects.all())


def test_our_private_names_cannot_be_a_projects(make):
    rows = make().redis_objects.filter(price__gt=0)
    added = set(dir(rows)) - set(dir(QuerySet())) - {"_disable_cloning"}
    assert isinstance(rows, RedisQuerySet)
    assert [n for n in added if n.startswith("_") and not n.startswith(("_redis_", "__"))] == []


def test_super_get_queryset_of_a_manager_that_makes_its_own(make):
    class Plain(Manager):
        def get_queryset(self):
            return QuerySet(self.model).filter(tenant=1)

    class Dear(Plain):
        def get_queryset(self):
            return super().get_queryset().filter(price__gt=99)

        def any_price(self):
            return super().get_queryset()

    model = make(objects=Dear(), redis_objects=RedisManager(*indexes(), condition=Q(live=True)))
    assert (keys(model.redis_objects.any_price()), keys(model.redis_objects.all())) == ([1], [])


def test_foreign_key_that_leads_nowhere(create, build):
    @create
    class Owner(Scratch):
        age = IntegerField()

    @create
    class Item(Scratch):
        owner = ForeignKey(Owner, DO_NOTHING, db_constraint=False)
        redis_objects = RedisManager(SetIndex("owner"), ScoreIndex("owner__age"))

    Item.objects.create(pk=1, owner_id=12345)
    build(Item)
    assert keys(Item.redis_objects.filter(owner_id=12345)) == [1]


def test_through_model_that_inherits(create, build):
    @create
    class Club(Scratch):
        pass

    class Member(Scratch):
        clubs = ManyToManyField(Club, through="Paid")
        redis_objects = RedisManager(SetIndex("clubs"))

    @create
    class Seat(Scratch):
        club = ForeignKey(Club, CASCADE)

    class Paid(Seat):
        member = ForeignKey(Member, CASCADE)

    create(Member)
    create(Paid)
    first, second, member = Club.objects.create(), Club.objects.create(), Member.objects.create()
    build(Member)
    Paid.objects.create(club=first, member=member)
    Seat.objects.update(club=second)
    assert [keys(Member.redis_objects.filter(clubs=c)) for c in (first, second)] == [
        [],
        [member.pk],
    ]


def test_a_managers_own_copy_method_is_used(make):
    class Scoped(Manager):
        def __init__(self):
            super().__init__()
            self.only = {}

        def __copy__(self):
            other = object.__new__(type(self))
            vars(other).update(vars(self), only=dict(self.only))
            return other

        def scoped(self, **filters):
            other = copy.copy(self)
            other.only.update(filters)
            return other

        def get_queryset(self):
            return super().get_queryset().filter(**self.only)

    model = make(objects=Scoped())
    assert keys(model.redis_objects.scoped(tenant=1).all()) == [1, 3]
    assert keys(model.objects.all()) == [1, 2, 3, 4]


def test_a_class_keyword_of_the_manager_is_kept(make):
    class Base(Manager):
        def __init_subclass__(cls, tenant=None, **kwargs):
            super().__init_subclass__(**kwargs)
            cls.tenant = tenant

        def get_queryset(self):
            rows = super().get_queryset()
            return rows.filter(tenant=self.tenant) if self.tenant else rows

        def mine(self):
            rows = super().get_queryset()
            return rows.filter(tenant=self.tenant) if self.tenant else rows

    class First(Base, tenant=1):
        pass

    model = make(objects=First())
    assert keys(model.redis_objects.all()) == keys(model.objects.all()) == [1, 3]
    assert keys(model.redis_objects.mine()) == keys(model.objects.mine())
