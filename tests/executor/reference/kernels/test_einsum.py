"""Einsum."""

import pytest

from tests.support.draws import draws


@pytest.mark.parametrize(
    "equation",
    ["ij,jk", "bij,bjk->bki", "ii->i", "ii", "ij->", "i,j", "ij,jk,kl->li", "...ij,...j", "k j i"],
)
def test_einsum_agrees_with_onnxruntime(equation):
    for draw in draws(4):
        sizes = dict(zip("bijkl.", draw.whole(6, 1, draw.choice(3, 20)), strict=True))
        terms = equation.replace(" ", "").replace("...", ".").split("->")[0].split(",")
        operands = [draw.array([sizes[label] for label in term], "float64") for term in terms]
        draw.check("Einsum", *operands, equation=equation)
