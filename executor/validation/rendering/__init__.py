"""A report as text, as a page, and as a model that shows the fault again."""
