"""Parses and checks the rules, which are SQL views and macros.

`statements` splits a file, and `options` parses each view's WITH clause. The `catalog` checks the
statements against each other in the `database`, and puts the views in dependency order.
`prediction_methods` checks how a prediction extrapolates.
"""
