"""Plot three rounds of AdaBoost, which together classify ten points correctly."""

import matplotlib.pyplot as plt
import numpy as np

from accelboost import AdaBoostClassifier, plot

X = np.column_stack([np.arange(1, 11), [6, 4, 2, 7, 9, 5, 1, 8, 10, 3]])
y = np.array([1, 1, 0, 0, 0, 0, 1, 1, 0, 1])
model = AdaBoostClassifier(n_estimators=3).fit(X, y)

print(*model.estimators_, sep="\n")
print("correct after each round:", [round(10 * score) for score in model.staged_score(X, y)])

figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
for n_rounds, ax in enumerate(axes, start=1):
    plot.decision_regions(model, X, y, n_rounds=n_rounds, ax=ax)
figure.savefig("ten_points.png")
