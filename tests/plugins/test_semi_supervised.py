import numpy as np
import pytest
import torch

from fslkit import Classes, FslError, Support
from fslkit_plugins.classifiers.prototype import Prototype
from fslkit_plugins.samplers.semi_supervised import SemiSupervised


def test_unlabelled_images_are_distinct_balanced_and_shuffled():
    classes = Classes(np.arange(6).repeat(9))
    episodes = SemiSupervised(ways=3, shots=1, queries=2, unlabelled=4).sample(classes, 50, np.random.default_rng(0))
    assert all(len(rows.unique()) == 21 for rows in episodes.rows)
    hidden = torch.from_numpy(classes.labels)[episodes.unlabelled].view(50, 4, 3)
    assert torch.equal(hidden.sort().values, episodes.classes.sort().values[:, None].expand(-1, 4, -1))
    assert (hidden == episodes.classes[:, None]).float().mean() < 0.45
    with pytest.raises(FslError, match=r"\+ 7 others need 10 images"):
        SemiSupervised(shots=1, queries=2, unlabelled=7).check(classes)


@pytest.mark.parametrize("assignment", ["hard", "soft"])
def test_prototypes_equal_a_plain_loop(assignment):
    torch.manual_seed(0)
    labels, features, extra = [0, 1, 1, 2], torch.randn(4, 3), torch.randn(9, 3)
    members = [
        [(1, point) for point, label in zip(features, labels, strict=True) if label == each] for each in range(3)
    ]
    means = [sum(point for _, point in each) / len(each) for each in members]
    for point in extra[:6]:
        logits = torch.stack([-(point - mean).square().sum() for mean in means])
        for each, weight in enumerate(logits.softmax(0) if assignment == "soft" else logits == logits.max()):
            members[each].append((float(weight), point))
    expected = [sum(weight * point for weight, point in each) / sum(weight for weight, _ in each) for each in members]
    support = Support(features[None], torch.tensor([labels]), 3, unlabelled=extra[None])
    torch.testing.assert_close(
        Prototype(unlabelled=2, assignment=assignment).represent(support)[0], torch.stack(expected)
    )
    with pytest.raises(FslError, match="semi_supervised"):
        Prototype(unlabelled=4).represent(support)
