from typing import Any

from django.db import migrations

from ..db import tables, triggers


def create(apps: Any, editor: Any) -> None:
    if editor.connection.vendor in tables.VENDORS:
        for statement in tables.create_statements(editor.connection.vendor):
            editor.execute(statement, None)


def remove(apps: Any, editor: Any) -> None:
    if editor.connection.vendor in tables.VENDORS:
        # Triggers go first, or they would fail every write for want of the journal.
        drops = [f"DROP TABLE IF EXISTS {table}" for table in (tables.STATE, tables.JOURNAL)]
        for statement in triggers.removal_statements(editor.connection) + drops:
            editor.execute(statement, None)


class Migration(migrations.Migration):
    initial = True
    atomic = False
    operations = [migrations.RunPython(create, remove)]
