from tests.third_party.wagtail_site.settings import *  # noqa: F403

WAGTAILSEARCH_BACKENDS = {
    "default": {"BACKEND": "django_redis_indexer.contrib.modelsearch", "LANGUAGE": "english"},
    "postgresql": {"BACKEND": "wagtail.search.backends.database", "SEARCH_CONFIG": "english"},
}
