import math
from types import SimpleNamespace

import pytest
import torch

from fsl_plugin_supcon.supcon import SupCon
from fslkit.testing import checks_for


@pytest.mark.parametrize("check", checks_for(SupCon()), ids=str)
def test_contract(check):
    check()


def test_loss_matches_plain_loops():
    torch.manual_seed(0)
    points, labels = torch.randn(7, 4), [0, 1, 0, 2, 1, 0, 2]
    total = 0
    for anchor in range(7):
        others = [each for each in range(7) if each != anchor]
        terms = {each: math.exp(torch.cosine_similarity(points[anchor], points[each], dim=0) / 0.5) for each in others}
        positives = [each for each in others if labels[each] == labels[anchor]]
        total -= sum(math.log(terms[each] / sum(terms.values())) for each in positives) / len(positives)
    (loss := SupCon(temperature=0.5, head=0)).build(None)
    step = SimpleNamespace(embeddings=points, labels=torch.tensor(labels), support=SimpleNamespace(ways=3))
    assert loss(step).item() == pytest.approx(total / 7, rel=1e-5)
