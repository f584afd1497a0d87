"""What a network needs to know of a schema: where each feature lies in its input."""

from dataclasses import dataclass

from flame_common.data.schema import Category, Schema


@dataclass(frozen=True)
class Shape:
    """An input row is `n_flat` values, then `n_visits` visits of `d_visit` values each.

    A flat value is a standardised number, or a 0 or 1 for one level of a category. Real visits
    come first, in time order, and the rest are zeros. A visit starts with a 1 and its time.
    """

    n_flat: int
    n_classes: int  # or scores, of another kind of outcome
    categories: tuple[tuple[int, ...], ...] = ()  # the columns of each
    n_visits: int = 0
    d_visit: int = 0

    @classmethod
    def of(cls, schema: Schema) -> "Shape":
        columns: dict[int, tuple[int, ...]] = {}
        for column, position in enumerate(schema.input_features):
            if isinstance(schema.features[position], Category):
                columns[position] = (*columns.get(position, ()), column)
        sizes = len(schema.input_names), schema.outcome.n_scores
        return cls(*sizes, tuple(columns.values()), *schema.visit_shape)

    @property
    def numbers(self) -> list[int]:
        """The columns that are no category's."""
        return sorted(set(range(self.n_flat)).difference(self.levels))

    @property
    def levels(self) -> list[int]:
        """The categories' columns."""
        return [column for columns in self.categories for column in columns]

    def of_categories(self) -> "Shape":
        """The shape of `inputs[:, levels]`."""
        position = {column: at for at, column in enumerate(self.levels)}
        categories = tuple(tuple(position[c] for c in columns) for columns in self.categories)
        return Shape(len(position), self.n_classes, categories)

    @property
    def n_features(self) -> int:
        return len(self.numbers) + len(self.categories)

    @property
    def n_inputs(self) -> int:
        return self.n_flat + self.n_visits * self.d_visit
