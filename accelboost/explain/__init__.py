"""Model inspection: feature importances, SHAP values, shape functions and tree views."""
