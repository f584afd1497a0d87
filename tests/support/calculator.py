"""Models for the calculator to serve."""

from flame_common.data.histories.trends import trend_names
from flame_common.data.schema import HistorySchema, Number
from flame_common.study.histories import Conversion, VisitSettings
from support.models import FEATURES, random_model

WEIGHTS = {"trees": 0.6, "linear": 0.4}
MAPPING = """
missing: [99]
columns:
  Alter: {name: age, factor: 2}
  Raucher: {name: smoker, values: {1: never, 2: now}}
"""


def history_model():
    trends = [Number(name=name, median=0, mean=0, scale=1) for name in trend_names("score")]
    clock = VisitSettings(time="year", unit="years")
    history = HistorySchema(id="id", visits=clock, conversion=Conversion())
    features = (FEATURES[3], FEATURES[1], *trends)
    return random_model(features, ("no", "yes"), WEIGHTS, id="id", history=history)
