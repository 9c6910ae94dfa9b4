"""Every parameter that the site takes."""

import re
from urllib.parse import urlencode

from django import forms
from django.urls import reverse

from example_project.datasets import continents, country_names
from example_project.places.models import Place

DEFAULT_KM = 100
MAX_KM = 20_000
MAX_POPULATION = 2_000_000_000


class WholeNumberField(forms.IntegerField):
    """Takes 100000, 100,000, 100.000 or 100 000. IntegerField would read the third as 100."""

    widget = forms.TextInput({"inputmode": "numeric", "form": "find", "autocomplete": "off"})
    pattern = re.compile(r"\d+|[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*")
    default_error_messages = {
        "invalid": "Enter a whole number, such as 5000 or 5,000.",
        "min_value": "It must be at least %(limit_value)s.",
        "max_value": "It must be at most %(limit_value)s.",
    }

    def to_python(self, value):
        text = (value or "").strip()
        if text and not self.pattern.fullmatch(text):
            raise forms.ValidationError(self.error_messages["invalid"], code="invalid")
        return super().to_python(re.sub(r"\D", "", text))


class PlacesForm(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=60)
    continent = forms.MultipleChoiceField(
        required=False,
        choices=lambda: {name: name for name in continents().values()},
        error_messages={"invalid_choice": "Use a continent's name, such as Europe."},
    )
    country = forms.MultipleChoiceField(
        required=False,
        choices=country_names,
        error_messages={"invalid_choice": "Use a country's two-letter code, such as FR."},
    )
    min = WholeNumberField(label="From", required=False, max_value=MAX_POPULATION)
    max = WholeNumberField(label="To", required=False, max_value=MAX_POPULATION)
    near = forms.ModelChoiceField(
        Place.redis_objects.all(),
        required=False,
        error_messages={"invalid_choice": "No place has that id."},
    )
    km = WholeNumberField(label="Within km", required=False, min_value=1, max_value=MAX_KM)
    km.widget.attrs["placeholder"] = DEFAULT_KM
    sort = forms.ChoiceField(
        required=False,
        choices={"-population": "Largest", "name": "A to Z"},
        error_messages={"invalid_choice": "Use name or -population."},
    )
    page = WholeNumberField(required=False, min_value=1)

    def clean(self):
        low, high = self.cleaned_data.get("min"), self.cleaned_data.get("max")
        if None not in (low, high) and low > high:
            self.add_error("max", f"It must be at least {low:,}, where the range begins.")

    @property
    def asked(self):
        """The valid parameters, and None for the others, so that a mistake still gets a page."""
        self.is_valid()
        return dict.fromkeys(self.fields) | self.cleaned_data

    @property
    def words(self):
        """To search(), "Paris,France" would be two words in one field, and OR not Oregon."""
        return re.sub(r"\bOR\b", "Or", re.sub(r",(?=\S)", ", ", self.asked["q"] or ""))

    @property
    def radius(self):
        return self.asked["km"] or DEFAULT_KM

    def parameters(self, **changes):
        """The valid ones as names and values, less the page, which no other list shares."""
        asked = self.asked | {"page": None} | changes
        return [
            (name, getattr(value, "pk", value))
            for name, values in asked.items()
            for value in (values if isinstance(values, list) else [values])
            if value not in (None, "")
        ]

    def link(self, **changes):
        return f"{reverse('places')}?{urlencode(self.parameters(**changes))}".removesuffix("?")

    def link_near(self, place):
        """The filters stay. The search does not, since it has found its place."""
        return self.link(near=place, q=None, sort=None)

    def without_a_box(self):
        """What the form must carry in hidden inputs."""
        return self.parameters(q=None, min=None, max=None, km=None)


class BackdropForm(forms.Form):
    lat = forms.FloatField(min_value=-90, max_value=90)
    lon = forms.FloatField(min_value=-180, max_value=180)
    km = forms.IntegerField(min_value=1, max_value=MAX_KM * 2)


class AddressForm(forms.Form):
    address = forms.GenericIPAddressField(required=False, unpack_ipv4=True)
