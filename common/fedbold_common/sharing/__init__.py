"""Methods for a target site that holds a source site's features and labels.

Each method is a scikit-learn estimator, fitted with `fit(X, y, X_target)`.
"""
