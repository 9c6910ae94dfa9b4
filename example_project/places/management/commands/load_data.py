from itertools import chain, islice

from django.core.management import BaseCommand, CommandError, call_command
from django.db import connection, transaction

from example_project import datasets
from example_project.places.models import Network, Place


class Command(BaseCommand):
    help = "Replace the places and IP ranges with public data, and build their indexes."

    def add_arguments(self, parser):
        parser.add_argument(
            "--min-population",
            type=int,
            choices=datasets.PLACE_SETS,
            default=15000,
            help="which GeoNames list to load; 500 is the full set (default: %(default)s)",
        )
        parser.add_argument("--largest", type=int, metavar="N", help="keep only the N largest")
        parser.add_argument(
            "--tor",
            action="store_true",
            help="also load the countries of IP ranges from Debian's tor-geoipdb, if installed",
        )

    def handle(self, *, min_population, largest, tor, **options):
        if largest is not None and largest < 1:
            raise CommandError(f"--largest must be 1 or more, not {largest}.")
        places = datasets.places_with_regions(min_population)
        places.sort(key=lambda pair: -pair[0].population)
        # Building once at the end is quicker than following every row as it arrives.
        call_command("redis_index", "drop", "places", verbosity=0)
        self.replace(Place, (place(*pair) for pair in places[:largest]))
        self.replace(Network, (network(row) for row in self.network_rows(tor)))
        call_command("redis_index", "rebuild", "places", stdout=self.stdout)

    def network_rows(self, tor):
        rows = datasets.special_purpose_networks()
        if not tor:
            return rows
        if not datasets.has_tor_tables():
            self.stdout.write("tor-geoipdb is not installed: using IANA's special ranges only.")
            return rows
        return chain(rows, datasets.networks(4), datasets.networks(6))

    @transaction.atomic
    def replace(self, model, instances):
        with connection.cursor() as cursor:
            # delete() would fetch every row to send its signal.
            cursor.execute(f"DELETE FROM {model._meta.db_table}")
        while batch := list(islice(instances, 10_000)):
            model.objects.bulk_create(batch)
        self.stdout.write(f"Loaded {model.objects.count():,} {model._meta.verbose_name_plural}.")


def place(row, region):
    return Place(*row, continent=datasets.continents()[row.country], region=region)


def network(row):
    return Network(start=str(row.start), end=str(row.end), country=row.country, purpose=row.purpose)
