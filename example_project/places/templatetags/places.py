from django.template import Library

register = Library()


@register.simple_tag(takes_context=True)
def link(context, **changes):
    """Like {% querystring %}, but without the parameters that the form refused."""
    return context["form"].link(**changes)


@register.simple_tag(takes_context=True)
def link_near(context, place):
    return context["form"].link_near(place)


@register.filter
def brief(number):
    """950, 1.2k, 30k or 1M, to fit over a bar of the histogram."""
    for size, unit in (1_000_000, "M"), (1000, "k"):
        if number >= size:
            return f"{round(number / size, 1 if number < 10 * size else None):g}{unit}"
    return number
