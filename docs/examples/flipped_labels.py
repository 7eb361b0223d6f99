"""Compare AdaBoost algorithms under label noise, and find the mislabelled rows by weight."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_hastie_10_2

from accelboost import AdaBoostClassifier

X, y = make_hastie_10_2(12_000, random_state=1)
X_train, X_test, y_train, y_test = X[:2000], X[2000:], y[:2000], y[2000:]
flipped = np.random.default_rng(0).permutation(2000) < 200
y_noisy = np.where(flipped, -y_train, y_train)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
errors, detected_counts = {}, {}
for algorithm in ("samme", "real", "gentle", "logit"):
    errors[algorithm] = []
    for labels, ax in zip((y_train, y_noisy), axes, strict=False):
        model = AdaBoostClassifier(n_estimators=400, algorithm=algorithm)
        model.fit(X_train, labels, X_val=X_test, y_val=y_test)
        errors[algorithm].append(model.validation_score_[-1])
        ax.plot(np.arange(1, 401), 100 * model.validation_score_, label=algorithm, linewidth=1.2)

    rows_by_weight = np.argsort(-model.row_weights_)  # descending
    detected_counts[algorithm] = int(flipped[rows_by_weight[:200]].sum())
    axes[2].plot(np.arange(1, 601), flipped[rows_by_weight[:600]].cumsum(), linewidth=1.2)
    clean, noisy = errors[algorithm]
    print(
        f"{algorithm}: {clean:.1%} clean, {noisy:.1%} flipped, {detected_counts[algorithm]} found"
    )

for ax, title in zip(axes, ("Clean labels", "10% flipped"), strict=False):
    ax.set(title=title, xlabel="round", ylabel="test error (%)", ylim=(0, 35))
axes[2].set(title="Finding the 200 flipped rows", xlabel="heaviest rows checked", ylabel="found")
axes[0].legend(frameon=False)
figure.savefig("flipped_labels.png")
