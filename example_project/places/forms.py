"""Every parameter that the site takes."""

import re
from decimal import Decimal
from urllib.parse import urlencode

from django import forms
from django.http import QueryDict
from django.urls import reverse

from django_redis_indexer import QueryTooLarge
from example_project.datasets import continents, country_names
from example_project.places.finder import search
from example_project.places.models import Place

DEFAULT_KM = 100
MAX_KM = 20_000
MAX_POPULATION = 2_000_000_000


class WholeNumberField(forms.IntegerField):
    """Takes 100000, 100,000, 100.000, 100 000, 100k or 0.1M. IntegerField reads 100.000 as 100."""

    widget = forms.TextInput({"inputmode": "numeric", "form": "find", "autocomplete": "off"})
    pattern = re.compile(r"\d+|[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*")
    # With three decimals, 1,500k could be either 1,500 or 1,500,000.
    with_unit = re.compile(r"(\d{1,10}(?:[.,]\d\d?)?)\s*([kKmM])")
    units = {"k": 1000, "m": 1_000_000}
    default_error_messages = {
        "invalid": "Enter a whole number, such as 5000, 5,000 or 5k.",
        "min_value": "It must be at least %(limit_value)s.",
        "max_value": "It must be at most %(limit_value)s.",
    }

    def to_python(self, value):
        text = (value or "").strip()
        if parts := self.with_unit.fullmatch(text):
            return int(Decimal(parts[1].replace(",", ".")) * self.units[parts[2].lower()])
        if text and not self.pattern.fullmatch(text):
            raise forms.ValidationError(self.error_messages["invalid"], code="invalid")
        return super().to_python(re.sub(r"\D", "", text))


class AnyCaseChoicesField(forms.MultipleChoiceField):
    def to_python(self, value):
        known = {choice.lower(): choice for choice, _ in self.choices}
        texts = filter(None, map(str.strip, super().to_python(value)))
        return list(dict.fromkeys(known.get(text.lower(), text) for text in texts))

    def valid_values(self, value):
        return list(filter(self.valid_value, self.to_python(value)))


class PlacesForm(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=60)
    continent = AnyCaseChoicesField(
        required=False,
        choices=lambda: {name: name for name in continents().values()},
        error_messages={
            "invalid_choice": "Use a continent's name, such as Europe, not “%(value)s”."
        },
    )
    country = AnyCaseChoicesField(
        required=False,
        choices=country_names,
        error_messages={
            "invalid_choice": "Use a country's two-letter code, such as FR, not “%(value)s”."
        },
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

    def clean_q(self):
        """A short text can have too many words, since ½ is two."""
        q = self.cleaned_data["q"]
        try:
            if q:
                search(Place.redis_objects, q)  # This builds the query, and does not run it.
        except QueryTooLarge as error:
            raise forms.ValidationError(str(error)) from None
        return q

    def clean(self):
        # One wrong value gets its message, and the right ones beside it still count.
        for name in ("continent", "country"):
            self.cleaned_data[name] = self.fields[name].valid_values(self[name].data)
        # A new search looks everywhere and puts the best first, as its suggestions did.
        q = self.cleaned_data.get("q")
        if q and q != self.data.get("previous_q", q):
            self.cleaned_data |= {"near": None, "km": None, "sort": None}
        low, high = self.cleaned_data.get("min"), self.cleaned_data.get("max")
        if None not in (low, high) and low > high:
            self.add_error("max", f"It must be at least {low:,}, where the range begins.")

    @property
    def asked(self):
        """The valid parameters, and None for the others, so that a mistake still gets a page."""
        self.is_valid()
        return dict.fromkeys(self.fields) | self.cleaned_data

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

    def changed(self, **changes):
        return PlacesForm(QueryDict(urlencode(self.parameters(**changes))))

    def without_filters(self):
        return PlacesForm({"q": self.asked["q"]})

    def link(self, **changes):
        return f"{reverse('places')}?{urlencode(self.parameters(**changes))}".removesuffix("?")

    def link_near(self, place):
        """The filters stay. The search does not, since it has found its place."""
        return self.link(near=place, q=None, sort=None)

    def without_a_box(self):
        """What the form must carry in hidden inputs."""
        hidden = self.parameters(q=None, min=None, max=None, km=None)
        if self.asked["near"] or self.asked["sort"]:
            hidden.append(("previous_q", self.asked["q"] or ""))
        return hidden


class BackdropForm(forms.Form):
    lat = forms.FloatField(min_value=-90, max_value=90)
    lon = forms.FloatField(min_value=-180, max_value=180)
    km = forms.IntegerField(min_value=1, max_value=MAX_KM * 2)


class AddressForm(forms.Form):
    # Django's limit of 39 leaves no room for an IPv4 ending, or for a zone such as %eth0.
    address = forms.GenericIPAddressField(required=False, unpack_ipv4=True, max_length=64)
