"""The scikit-learn estimators, over one fitting path.

table -> distinct rows -> scheme -> encoder -> problem -> solver -> predictor
"""
