"""Finds the smallest model that stays within an error budget.

quantizing    `quantize`: plan, write, confirm by running, and report
samples       which samples guide, which confirm and which are held back; the error on them
sensitivity   how far noise in each tensor moves the outputs, from a few backward passes
halves        which nodes and weights take a half type
statistics    the inputs of products and convolutions: ranges and correlations
options       the forms that a layer can take as integers, each with its cost and its error
integers      which form each layer takes
folders       each model of an exported folder
results       what is returned, and its HTML page
"""
