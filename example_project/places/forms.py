"""Every parameter that the site takes."""

from django import forms

from example_project.datasets import country_names
from example_project.places.models import Place

DEFAULT_KM = 100
MAX_KM = 20_000
MAX_POPULATION = 2_000_000_000


class SuggestForm(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=60)


class PlacesForm(SuggestForm):
    country = forms.ChoiceField(
        required=False,
        choices=country_names,
        error_messages={"invalid_choice": "Use a country's two-letter code, such as FR."},
    )
    min = forms.IntegerField(
        label="Smallest population", required=False, min_value=0, max_value=MAX_POPULATION
    )
    max = forms.IntegerField(
        label="Largest population", required=False, min_value=0, max_value=MAX_POPULATION
    )
    near = forms.ModelChoiceField(
        Place.redis_objects.all(),
        required=False,
        error_messages={"invalid_choice": "No place has that id."},
    )
    km = forms.IntegerField(label="Distance", required=False, min_value=1, max_value=MAX_KM)
    page = forms.IntegerField(required=False, min_value=1)

    def clean_km(self):
        return self.cleaned_data["km"] or DEFAULT_KM

    def clean(self):
        low, high = self.cleaned_data.get("min"), self.cleaned_data.get("max")
        if None not in (low, high) and low > high:
            self.add_error("min", f"It must not be above the largest, {high:,}.")


class BackdropForm(forms.Form):
    lat = forms.FloatField(min_value=-90, max_value=90)
    lon = forms.FloatField(min_value=-180, max_value=180)
    km = forms.IntegerField(min_value=1, max_value=MAX_KM * 2)


class AddressForm(forms.Form):
    address = forms.GenericIPAddressField(required=False, unpack_ipv4=True)
