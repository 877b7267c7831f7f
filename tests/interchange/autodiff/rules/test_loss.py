import numpy as np

from tests.support.gradient_cases import case, each_case, normal, positive

SCORES, LABELS, WEIGHTS = normal(3, 4, 2), np.array([[0, 3], [1, 1], [2, 0]]), positive(4)
CASES = [
    *(
        case(name, *inputs, **attributes)
        for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
        for inputs, attributes in [
            ((SCORES[..., 0], LABELS[:, 0]), {}),
            ((SCORES, LABELS, WEIGHTS), {"ignore_index": 1}),
            ((SCORES, LABELS, WEIGHTS), {"reduction": "none"}),
            ((SCORES, np.where(LABELS, LABELS, -100)), {"reduction": "sum", "ignore_index": -100}),
        ]
    ),
    case("SoftmaxCrossEntropyLoss", SCORES, LABELS.astype(np.int32), outputs=2),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
