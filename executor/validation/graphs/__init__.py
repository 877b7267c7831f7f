"""A model made ready to be looked into, and the pieces that are cut out of it."""
