from .sorted import SortedIndex


class SetIndex(SortedIndex):
    """Equality and facets. The rows of one value lie together, in the order of their keys."""

    def __init__(self, field: str) -> None:
        super().__init__(field)
