"""The classical models: each one's library, estimator, and the values that tuning tries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

_EXTRA = ("xgboost", "catboost")


@dataclass(frozen=True)
class Classical:
    estimator: str  # module and class
    grid: Mapping[str, Sequence[object]]  # on a tie, the earlier value wins
    fixed: Mapping[str, object] = field(default_factory=dict)
    takes_gaps: bool = False  # if so, it gets the trees' inputs rather than the networks'

    @property
    def remedy(self) -> str | None:
        """What to do, if its library is missing."""
        library = self.estimator.partition(".")[0]
        if library in _EXTRA and not find_spec(library):
            return f'{library} is not installed. In the FLAME folder, run: pip install ".[compare]"'
        return None


_FOREST = {"max_features": ("sqrt", 0.5)}
_PENALTIES = {"C": (1.0, 0.01, 0.1, 10.0)}
_BOOSTING = {"n_estimators": 300, "learning_rate": 0.05}

CLASSICAL = {
    "logistic-regression": Classical(
        "sklearn.linear_model.LogisticRegression", _PENALTIES, {"max_iter": 1000}
    ),
    "svm-rbf": Classical(
        "sklearn.svm.SVC", {"C": (1.0, 10.0, 100.0), "gamma": ("scale", 0.001, 0.01, 0.1)}
    ),
    "svm-linear": Classical("sklearn.svm.LinearSVC", _PENALTIES),
    "knn": Classical(
        "sklearn.neighbors.KNeighborsClassifier",
        {"n_neighbors": (5, 3, 11, 21), "weights": ("uniform", "distance")},
    ),
    "decision-tree": Classical(
        "sklearn.tree.DecisionTreeClassifier",
        {"max_depth": (3, 5, 8, None), "min_samples_leaf": (1, 5, 20)},
    ),
    "random-forest": Classical(
        "sklearn.ensemble.RandomForestClassifier", _FOREST, {"n_estimators": 100}
    ),
    "extra-trees": Classical(
        "sklearn.ensemble.ExtraTreesClassifier", _FOREST, {"n_estimators": 100}
    ),
    "gradient-boosting": Classical(
        "sklearn.ensemble.GradientBoostingClassifier", {"max_depth": (3, 5)}
    ),
    "adaboost": Classical(
        "sklearn.ensemble.AdaBoostClassifier", {"learning_rate": (1.0, 0.3)}, {"n_estimators": 100}
    ),
    "bagging": Classical(
        "sklearn.ensemble.BaggingClassifier", {"max_samples": (1.0, 0.5)}, {"n_estimators": 50}
    ),
    "xgboost": Classical(
        "xgboost.XGBClassifier", {"max_depth": (6, 3)}, {**_BOOSTING, "n_jobs": 1}, takes_gaps=True
    ),
    "lightgbm": Classical(
        "lightgbm.LGBMClassifier",
        {"num_leaves": (63, 7)},  # the FLAME paper's is 63
        {**_BOOSTING, "n_jobs": 1, "verbose": -1, "force_col_wise": True},
        takes_gaps=True,
    ),
    "catboost": Classical(
        "catboost.CatBoostClassifier",
        {"depth": (6, 4)},
        {**_BOOSTING, "thread_count": 1, "verbose": False, "allow_writing_files": False},
        takes_gaps=True,
    ),
    "naive-bayes": Classical(
        "sklearn.naive_bayes.GaussianNB", {"var_smoothing": (1e-9, 1e-3, 0.1)}
    ),
    "lda": Classical(
        "sklearn.discriminant_analysis.LinearDiscriminantAnalysis",
        {"shrinkage": (None, "auto", 0.5)},
        {"solver": "lsqr"},
    ),
    # Without shrinkage it cannot fit a class with fewer rows than features, or one-hot columns.
    "qda": Classical(
        "sklearn.discriminant_analysis.QuadraticDiscriminantAnalysis",
        {"shrinkage": (0.01, 0.1, 0.5, 0.9)},
        {"solver": "eigen"},
    ),
    "xgboost-linear": Classical(
        "xgboost.XGBClassifier",
        {"reg_lambda": (0.0, 0.01, 0.1)},
        {"booster": "gblinear", "updater": "coord_descent", "n_jobs": 1},
    ),
}


def _regressor(
    name: str, grid: Mapping[str, Sequence[object]] | None = None, **fixed: object
) -> Classical:
    """The library's twin of a classifier."""
    model = CLASSICAL[name]
    estimator = model.estimator.replace("Classifier", "Regressor").replace("SVC", "SVR")
    return replace(
        model, estimator=estimator, grid=grid or model.grid, fixed={**model.fixed, **fixed}
    )


_RIDGE = {"alpha": (1.0, 0.1, 10.0, 100.0, 1000.0)}
_LEAVES = {"min_samples_leaf": (15, 5, 40)}  # a hazard needs several events
_TWINS = (
    *("svm-rbf", "svm-linear", "knn", "decision-tree", "random-forest", "extra-trees", "adaboost"),
    *("gradient-boosting", "bagging", "xgboost", "lightgbm", "catboost", "xgboost-linear"),
)
# By the kind of outcome. The first of each is its regression.
CATALOGUES = {
    "classes": CLASSICAL,
    "survival": {
        "cox": Classical("flame_server.compare.regressors.Cox", _RIDGE),
        "decision-tree": _regressor(
            "decision-tree", {"max_depth": (2, 3, 5), **_LEAVES}, criterion="poisson"
        ),
        "random-forest": _regressor(
            "random-forest", _LEAVES, criterion="poisson", max_features="sqrt"
        ),
        "extra-trees": _regressor("extra-trees", _LEAVES, criterion="poisson"),
        "xgboost": _regressor("xgboost", {"max_depth": (2, 4)}, objective="count:poisson"),
        "lightgbm": _regressor("lightgbm", {"num_leaves": (3, 7)}, objective="poisson"),
        "catboost": _regressor("catboost", {"depth": (2, 4)}, loss_function="Poisson"),
        "xgboost-linear": _regressor("xgboost-linear", objective="count:poisson"),
    },
    "continuous": {
        "ridge": Classical("sklearn.linear_model.Ridge", _RIDGE),
        **{name: _regressor(name) for name in _TWINS},
    },
}
ANY_CLASSICAL = tuple(dict.fromkeys(name for models in CATALOGUES.values() for name in models))
# The FLAME paper fuses each of these with each of these.
HYBRID_TREES, HYBRID_NETWORKS = ("lightgbm", "xgboost"), ("dnn5", "ft-transformer")
