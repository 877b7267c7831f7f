from tests.support.gradient_cases import case, each_case, normal

EQUATIONS = {
    "bij, bjk -> bik": [(2, 3, 4), (2, 4, 2)],
    "kj,ji": [(2, 3), (3, 4)],
    "ij->i": [(2, 3)],
    "...ii->...i": [(2, 3, 3)],
    "ii": [(3, 3)],
    "i,j,ij->": [(2,), (3,), (2, 3)],
    "...ij,...jk": [(2, 1, 2, 3), (1, 3, 3, 2)],
    "i...j,j->i...": [(2, 3, 4), (4,)],
    "ij,ij->i": [(2, 3), (2, 1)],
    "iji,jk->k": [(2, 3, 2), (3, 2)],
}
CASES = [
    case("Einsum", *(normal(*shape, seed=i) for i, shape in enumerate(shapes)), equation=equation)
    for equation, shapes in EQUATIONS.items()
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
