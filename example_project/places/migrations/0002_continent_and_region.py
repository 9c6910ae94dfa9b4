from django.db import migrations, models

from example_project import datasets


def fill(apps, schema_editor):
    """A row does not say which state it is in, so those come with the next `load_data`."""
    places = apps.get_model("places", "Place").objects.using(schema_editor.connection.alias)
    for code in set(places.values_list("country", flat=True)):
        places.filter(country=code).update(
            continent=datasets.continents().get(code, ""), region=datasets.country_name(code)
        )


class Migration(migrations.Migration):
    dependencies = [("places", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="place",
            name="continent",
            field=models.CharField(default="", max_length=20),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="place",
            name="region",
            field=models.CharField(default="", max_length=80),
            preserve_default=False,
        ),
        # This one comes first because `fill` looks rows up by country.
        migrations.AddIndex(
            model_name="place",
            index=models.Index(fields=["country", "population", "continent"], name="by_country"),
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="place",
            index=models.Index(fields=["continent", "population", "country"], name="by_continent"),
        ),
        migrations.AddIndex(
            model_name="place",
            index=models.Index(fields=["population", "continent", "country"], name="by_population"),
        ),
    ]
