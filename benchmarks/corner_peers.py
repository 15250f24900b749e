"""What a user writes without downslope. As a program: `train FILE` or `predict FILE`."""

import sys

import joblib
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def prepared(model):
    """Dates are left out, which is less work than ours does."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector("^x")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector("^c")),
    )
    return make_pipeline(columns, model)


def train(name):
    X = pd.read_parquet(name) if name.endswith("parquet") else pd.read_csv(name)
    y = X.pop("y")
    old_X, new_X, old_y, new_y = train_test_split(X, y, test_size=0.2, random_state=0)
    prepared(Ridge()).fit(old_X, old_y).score(new_X, new_y)
    joblib.dump(prepared(Ridge()).fit(X, y), "y.joblib")


def predict(name):
    predictions = joblib.load("y.joblib").predict(pd.read_csv(name))
    pd.DataFrame({"prediction": predictions}).to_csv("out.csv", index=False)


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](sys.argv[2])
