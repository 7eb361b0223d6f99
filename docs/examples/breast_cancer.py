"""Classify tumours as malignant or benign with 50 AdaBoost stumps."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix
from sklearn.model_selection import train_test_split

from accelboost import AdaBoostClassifier, plot

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, 1 - benign, random_state=1)
model = AdaBoostClassifier(n_estimators=50).fit(X_train, y_train)

accuracy = model.score(X_test, y_test)
confusion = confusion_matrix(y_test, model.predict(X_test))
print(f"accuracy: {accuracy:.1%}", confusion, sep="\n")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
display = ConfusionMatrixDisplay(confusion, display_labels=["benign", "malignant"])
display.plot(ax=axes[0], cmap="Blues", colorbar=False)
plot.importances(model, n_columns=8, ax=axes[1])
plot.shape_function(model, "worst texture", X_train, shares=True, ax=axes[2])
figure.savefig("breast_cancer.png")
