"""The queries of the tickets, through the ORM and through the library."""

from django.db.models import Count, Func

from benchmarks.mistakes import mistyped
from benchmarks.models import Ticket
from benchmarks.sides import Side
from benchmarks.workload import Query, same_rows, same_values


class TicketSide(Side):
    def page(self, org):
        return list(self.tickets.filter(org=org, status="open").order_by("-created", "-id")[:20])

    def count(self, org):
        return self.tickets.filter(org=org).count()

    def count_filtered(self, org):
        return self.tickets.filter(org=org, status="open", views__gte=2).count()

    def value_facet(self, org):
        return self.facet(self.tickets.filter(org=org), "status")

    def array_facet(self, org):
        return self.facet(self.tickets.filter(org=org), "tags")

    def deep_page(self):
        matches = self.tickets.filter(status="open", views__gte=2)
        return list(matches.order_by("title", "id")[1000:1020].values_list("id")), matches.count()

    def whole_facet(self):
        return self.facet(self.tickets.filter(status="open"), "tags")


class SqlTickets(TicketSide):
    tickets = Ticket.objects

    def facet(self, matches, field):
        value = Func(field, function="unnest") if field == "tags" else field
        return dict(matches.values_list(value).annotate(count=Count("*")))

    def tenant_search(self, org, meant, typed, options):
        matches = self.tickets.filter(org=org)
        for word in meant.split():
            matches = matches.filter(title__icontains=word)
        return list(matches.order_by("-created")[:10])

    def whole_search(self):
        matches = self.tickets.filter(title__regex=r"\mof\M").filter(title__regex=r"\mthe\M")
        return list(matches[:10])


class LibraryTickets(TicketSide):
    tickets = Ticket.redis_objects

    def facet(self, matches, field):
        return matches.facets(field)[field]

    def tenant_search(self, org, meant, typed, options):
        return list(self.tickets.filter(org=org).search(typed, **options)[:10])

    def whole_search(self):
        return list(self.tickets.search("of the")[:10])


def tenant(tickets, rng):
    return (next(tickets.tenants),)


def finds_what_was_meant(args, unranked, found):
    """`icontains` also finds parts of words, so the tenant's titles are searched here instead."""
    if found is unranked:
        return True
    org, meant, _, options = args
    *whole, last = meant.split()

    def matches(words):
        ends = any(w.startswith(last) for w in words) if options.get("prefix") else last in words
        return ends and set(whole) <= set(words)

    titles = dict(Ticket.objects.filter(org=org).values_list("id", "title"))
    expected = {pk for pk, title in titles.items() if matches(title.split())}
    allowed, keys = titles.keys() if options.get("fuzzy") else expected, {row.id for row in found}
    return keys <= allowed and (len(keys) == 10 or keys >= expected)


def search(title, draw_text, **options):
    def draw(tickets, rng):
        meant = draw_text(tickets, rng)
        *first, last = meant.split()
        typed = " ".join([*first, mistyped(rng, last)]) if options.get("fuzzy") else meant
        return next(tickets.tenants), meant, typed, options

    return Query("tenant_search", title, draw, finds_what_was_meant)


def unfinished(tickets, rng):
    letters = rng.choice(tickets.common_long_words)[: rng.randint(1, 4)]
    return f"{rng.choice(tickets.common_words)} {letters}"


def long_word(tickets, rng):
    return rng.choice(tickets.common_long_words)


def two_words(tickets, rng):
    return f"{rng.choice(tickets.common_words)} {long_word(tickets, rng)}"


def both_have_of_and_the(args, first, second):
    matching = all({"of", "the"} <= set(row.title.split()) for row in second)
    return matching and len(first) == len({row.id for row in second})


QUERIES = [
    Query("page", "The newest 20 that are open", tenant, same_rows),
    Query("count", "Count", tenant, same_values),
    Query("count_filtered", "Count of a status and a range", tenant, same_values),
    Query("value_facet", "Facet of a value", tenant, same_values),
    Query("array_facet", "Facet of an array", tenant, same_values),
    search("Search for `of the`", lambda tickets, rng: "of the"),
    search("As typed: `a`", lambda tickets, rng: "a", prefix=True),
    search("As typed: a common word and 1 to 4 letters", unfinished, prefix=True),
    search("A common word with a mistake", long_word, fuzzy=True),
    search("Two common words with a mistake", two_words, fuzzy=True),
]
WHOLE_TABLE = [
    Query("deep_page", "Page 51 of two filters by title, and the count", None, same_values),
    Query("whole_facet", "Facet of an array", None, same_values),
    Query("whole_search", "Search for `of the`", None, both_have_of_and_the),
]
