"""Models for the example tables. Each is fitted in under a second, so none is stored."""

from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier


def fitted(file, label):
    table = pd.read_csv(Path(__file__).with_name(file))
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    booster = HistGradientBoostingClassifier(max_iter=30, min_samples_leaf=5, random_state=0)
    return booster.fit(table.drop(columns=label), table[label])


def penguins():
    return fitted("penguins-train.csv", "species")


def wine():
    return fitted("wine-train.csv", "label")
