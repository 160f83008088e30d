"""Help that has been checked: other inputs with which the model really passes.

`suspects` finds the input axes behind a clash, `candidates` proposes changes to them, and `trials` runs the
model with each until one passes. `repeats` folds the errors that have one cause.
"""
