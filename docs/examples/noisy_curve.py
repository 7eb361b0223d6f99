"""Show gradient boosting overfit a noisy curve, and early stopping select the best round."""

import matplotlib.pyplot as plt
import numpy as np

from accelboost import GradientBoostingRegressor, plot

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, (400, 1))
target = np.sin(x[:, 0]) + 0.2 * x[:, 0] + rng.normal(0, 0.4, 400)
X, X_val, y, y_val = x[:150], x[150:], target[:150], target[150:]

parameters = {"n_estimators": 50, "learning_rate": 0.3, "max_depth": 2, "min_samples_leaf": 1}
parameters |= {"l2_regularization": 0.0, "subsample": 1.0, "scoring": "rmse"}
model = GradientBoostingRegressor(**parameters).fit(X, y, X_val=X_val, y_val=y_val)
stopped = GradientBoostingRegressor(**parameters, early_stopping=True, n_iter_no_change=50)
stopped.fit(X, y, X_val=X_val, y_val=y_val)

rounds = [1, 10, 25, 50]
for n in sorted({*rounds, stopped.n_iter_}):
    print(f"round {n}: {model.train_score_[n - 1]:.3f}, {model.validation_score_[n - 1]:.3f}")
print("early stopping selects round", stopped.n_iter_)

layout = [[f"fit {n}" for n in rounds], [f"residuals {n}" for n in rounds], ["curves"] * 4]
figure, axes = plt.subplot_mosaic(layout, figsize=(11, 7), layout="constrained")
for n in rounds:
    plot.regression_fit(model, X, y, rounds=n, ax=axes[f"fit {n}"])
    plot.residuals(model, X, y, rounds=n, ax=axes[f"residuals {n}"]).set_ylim(-2, 2)
plot.learning_curves(stopped, ax=axes["curves"])
figure.savefig("noisy_curve.png")
