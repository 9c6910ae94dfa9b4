"""The debug toolbar's panel, in the real toolbar."""

import asyncio
import re
from html import unescape

import pytest
from asgiref.sync import async_to_sync
from django.http import HttpResponse
from django.urls import include, path

from django_redis_indexer.signals import query_executed
from tests.apps.bookshop.models import Book
from tests.apps.bookshop.stock import own_writes, shop, transactional_db  # noqa: F401
from tests.support.marks import once
from tests.support.servers import free_port

pytestmark = [once, pytest.mark.urls(__name__)]
R = Book.redis_objects
PAGE = "<html><body></body></html>"


def blocking(request):
    list(R.filter(year=1991).order_by("-pages")[:3])
    with own_writes():
        R.count()
    return HttpResponse(PAGE)


async def waiting(request, times):
    for _ in range(times):
        await R.filter(year=1991).acount()
        await asyncio.sleep(0.01)
    return HttpResponse(PAGE)


def unindexed(request):
    R.filter(title__regex="a", genres__id__gt=1).count()
    R.filter(genres__id__lt=9).facets("author__books__pages")
    return HttpResponse(PAGE)


urlpatterns = [path("", blocking), path("unindexed", unindexed), path("<int:times>", waiting)]


@pytest.fixture(autouse=True)
def toolbar(settings, monkeypatch):
    settings.DEBUG_TOOLBAR_PANELS = ["django_redis_indexer.contrib.toolbar.RedisIndexPanel"]
    settings.DEBUG_TOOLBAR_CONFIG = {"SHOW_TOOLBAR_CALLBACK": bool, "RENDER_PANELS": True}
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "debug_toolbar"]
    settings.MIDDLEWARE = ["debug_toolbar.middleware.DebugToolbarMiddleware"]
    own = path("__debug__/", include("debug_toolbar.urls"))
    monkeypatch.setitem(globals(), "urlpatterns", [*urlpatterns, own])


def rows(response):
    found = re.findall(r"<tr>(.*?)</tr>", response.text, re.S)
    return [cells for row in found if (cells := re.findall(r"<td>(.*?)</td>", row, re.S))]


def test_each_query_has_its_source_time_and_plan(client):
    response = client.get("/")
    fetch, count = rows(response)
    assert fetch[:3] == ["bookshop.book", "fetch", "Redis"] and float(fetch[3]) > 0
    assert "Order: -pages" in fetch[4] and "by:year" in fetch[4]
    assert count[1:3] == ["count", "SQL"] and "own writes" in count[4]
    assert re.search(r"2 queries in [\d.]+ ms, 1 by SQL", response.text)
    assert "RedisIndexPanel_time" in response["Server-Timing"]
    assert not query_executed.has_listeners()


def test_a_fallback_shows_its_reason(client, settings):
    port = free_port()
    settings.REDIS_INDEXER = {"URL": f"redis://127.0.0.1:{port}/0"}
    fetch, _ = rows(client.get("/"))
    assert fetch[2] == "SQL" and f"127.0.0.1:{port}" in fetch[4]


def test_it_gives_the_declarations_to_add(client, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True}
    (advice,) = re.findall(
        r"Book.redis_objects</code>.*?<pre>(.*?)</pre>", client.get("/unindexed").text, re.S
    )
    assert unescape(advice).split() == [
        'ScoreIndex("genres"),',
        'SetIndex("author__books__pages"),',
    ]


def test_async_requests_see_only_their_own_queries(async_client):
    async def together():
        return await asyncio.gather(*(async_client.get(f"/{times}") for times in (3, 0, 2)))

    found = [rows(response) for response in async_to_sync(together)()]
    assert [len(queries) for queries in found] == [3, 0, 2]
    assert found[0][0][1:3] == ["count", "Redis"] and "by:year" in found[0][0][4]
