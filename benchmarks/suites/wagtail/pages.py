"""A site of articles in 50 sections. Two sections are private, and one article in 20 is a draft."""

import json
import random

from django.contrib.contenttypes.models import ContentType
from django.db import connection
from wagtail.models import Page, PageViewRestriction

from example_project import datasets
from tests.third_party.wagtail_site.models import ArticlePage

SECTIONS, PRIVATE, PARAGRAPHS = 50, 2, 5


def load(count, seed):
    """Insert the articles, whose paragraphs are WordNet's definitions. Return their texts."""
    rng, definitions = random.Random(seed), [row.text for row in datasets.definitions()]
    home, kind = Page.objects.get(depth=2), ContentType.objects.get_for_model(ArticlePage)
    sections = [home.add_child(title=f"Section {n}", slug=f"s{n}") for n in range(SECTIONS)]
    for section in sections[:PRIVATE]:
        PageViewRestriction.objects.create(page=section, restriction_type="login")
    pages, bodies = [], [rng.sample(definitions, PARAGRAPHS) for _ in range(count)]
    for number in range(count):
        section, place = sections[number % SECTIONS], number // SECTIONS + 1
        title = " ".join(rng.choice(definitions).split()[:5])
        page = Page(title=title, draft_title=title, slug=f"a{number}", live=rng.random() > 0.05)
        page.path, page.depth = Page._get_path(section.path, 4, place), 4
        page.content_type, page.locale_id = kind, home.locale_id
        pages.append(page)
    Page.objects.bulk_create(pages, batch_size=2000)
    copy = f"COPY {ArticlePage._meta.db_table} (page_ptr_id, body) FROM STDIN"
    with connection.cursor() as cursor, cursor.copy(copy) as rows:
        for page, texts in zip(pages, bodies, strict=True):
            blocks = [{"type": "text", "value": f"<p>{text}</p>"} for text in texts]
            rows.write_row((page.pk, json.dumps(blocks)))
    return [" ".join(texts) for texts in bodies]
