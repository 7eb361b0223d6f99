"""Integration with MLflow (on a local file store) and Optuna."""

import numpy as np
import optuna
import pytest
from reference import make_table

from accelboost import SKOPS_TYPES, GradientBoostingClassifier, LogToMLflow

X, Y = make_table(300, 3, 2)
DATA = {"X": X[:200], "y": Y[:200], "X_val": X[200:], "y_val": Y[200:]}


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.chdir(tmp_path)
    import mlflow.sklearn

    return mlflow


@pytest.mark.filterwarnings("ignore:::mlflow")
def test_mlflow_records_the_scores_and_the_model(mlflow):
    model = GradientBoostingClassifier(
        n_estimators=4, scoring=["loss", "f1"], callbacks=LogToMLflow(every=2)
    )
    with mlflow.start_run() as run:
        model.fit(**DATA)
        logged = mlflow.sklearn.log_model(
            model, name="model", skops_trusted_types=SKOPS_TYPES, pip_requirements=["accelboost"]
        )
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "validation_f1")
    expected = model.scores_["validation f1"]
    assert [(metric.step, metric.value) for metric in history] == [
        (2, expected[1]),
        (4, expected[3]),
    ]
    loaded = mlflow.sklearn.load_model(logged.model_uri)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_invalid_logging_interval_raises():
    with pytest.raises(ValueError, match="'every'"):
        LogToMLflow(every=0)


def test_optuna_prunes_a_fit():
    def objective(trial):
        def report_and_prune(progress):
            trial.report(progress.validation_score, progress.n_iter)
            if trial.should_prune():
                raise optuna.TrialPruned

        learning_rate = trial.suggest_float("learning_rate", 1e-4, 0.3, log=True)
        model = GradientBoostingClassifier(
            n_estimators=8, learning_rate=learning_rate, callbacks=report_and_prune
        )
        return model.fit(**DATA).validation_score_.min()

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    for learning_rate in (0.2, 1e-4):
        study.enqueue_trial({"learning_rate": learning_rate})
    study.optimize(objective, n_trials=2)
    assert [len(trial.intermediate_values) for trial in study.trials] == [8, 1]
    assert study.trials[1].state is optuna.trial.TrialState.PRUNED
