import pytest
import torch

from fslkit import Shapes, Support
from fslkit_plugins.classifiers.attribute_mlp import AttributeMlp
from fslkit_plugins.classifiers.matching import Matching
from fslkit_plugins.classifiers.prototype import Prototype
from fslkit_plugins.classifiers.relation import Relation
from fslkit_plugins.query_encoders.attention_cnn import AttentionCnn

SHAPES = Shapes(image=None, feature_map=(6,), features=6, attributes=4)
QUERIES, PROTOTYPES = torch.randn(2, 2, 3, 6, generator=torch.Generator().manual_seed(0))


def build_head(head):
    torch.manual_seed(0)
    head.build(SHAPES)
    return head.eval()


@pytest.mark.parametrize("layout", ["gated", "stacked"])
@torch.no_grad()
def test_query_encoder_matches_plain_loops(layout):
    encoder = build_head(AttentionCnn(layout=layout, filters=3, temperature=2.0))
    if layout == "gated":
        assert torch.equal(encoder(QUERIES, PROTOTYPES), QUERIES)
        encoder.gate.fill_(0.5)
    encoded = encoder(QUERIES, PROTOTYPES)
    for episode in range(2):
        for query, actual in zip(QUERIES[episode], encoded[episode], strict=True):
            attention = [(-(query - each).square().sum() / 2).exp() for each in PROTOTYPES[episode]]
            context = sum(a * each for a, each in zip(attention, PROTOTYPES[episode], strict=True)) / sum(attention)
            padded = torch.nn.functional.pad(torch.stack([query, context]), (1, 1))
            for index in range(6):
                pooled = max(0, *((kernel * padded[:, index : index + 3]).sum() for kernel in encoder.conv.weight))
                expected = pooled if layout == "stacked" else query[index] + 0.5 * pooled
                assert actual[index] == pytest.approx(float(expected), abs=1e-4)


def test_query_encoder_ignores_the_order_of_prototypes():
    encoder = build_head(AttentionCnn(layout="stacked"))
    assert torch.allclose(encoder(QUERIES, PROTOTYPES), encoder(QUERIES, PROTOTYPES.flip(1)), atol=1e-6)


def test_attribute_prototypes_have_unit_length():
    support = Support(QUERIES[:, :0], torch.zeros(2, 0), 3, PROTOTYPES[..., :4])
    prototypes = build_head(AttributeMlp(dimensions=8, attribute_hidden=5)).represent(support)
    assert prototypes.shape == (2, 3, 8)
    assert torch.allclose(prototypes.norm(dim=-1), torch.ones(()))


@pytest.mark.parametrize("kind", [Prototype, AttributeMlp, Matching, Relation])
def test_capturable_heads_read_no_values_on_the_host(kind):
    """A tensor on the meta device has no values."""
    classifier, encoder = (build_head(head).train().to("meta") for head in (kind(), AttentionCnn()))
    features, labels = classifier.project(QUERIES.to("meta")), torch.arange(3, device="meta").expand(2, 3)
    support = Support(features, labels, 3, PROTOTYPES[..., :4].to("meta"))
    prototypes = classifier.represent(support)
    assert classifier.score(encoder(features, prototypes), prototypes, support).shape == (2, 3, 3)
    assert (classifier.capturable, encoder.capturable) == (True, True)


def test_prototype_embeddings_can_have_a_fixed_length():
    assert torch.allclose(Prototype(length=3.0).project(QUERIES[0]).norm(dim=1), torch.tensor(3.0))
