"""The built-in classifiers."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_classifier() -> list[Entry]:
    return create_entries(
        __name__,
        ("attribute_mlp", "AttributeMlp", "Zero-shot: images and attributes mapped to one space"),
        ("bd_cspn", "BdCspn", "Transductive: prototypes rectified by the queries"),
        ("cosine", "Cosine", "Zero-shot: the cosine between features and embedded class names"),
        ("dn4", "Dn4", "Nearest neighbours among the local descriptors of feature maps"),
        ("eszsl", "Eszsl", "Zero-shot: a bilinear map in closed form"),
        ("finetune", "Finetune", "A cosine classifier tuned on the support"),
        ("kernel_ridge", "KernelRidge", "Zero-shot: class means predicted from attributes, in closed form"),
        ("knn", "Knn", "A vote of the nearest support images"),
        ("laplacian_shot", "LaplacianShot", "Transductive: nearby queries get similar labels"),
        ("linear", "Linear", "An N-way linear head, for an adapter to fit"),
        ("logistic", "Logistic", "Logistic regression on the support"),
        ("matching", "Matching", "Attention over the support, as in matching networks"),
        ("nearest", "Nearest", "The default for photos: the nearest class mean or example, after whitening"),
        ("prototype", "Prototype", "The nearest class mean"),
        ("pt_map", "PtMap", "Transductive: optimal transport, assuming balanced classes"),
        ("relation", "Relation", "A learnt comparison, as in relation networks"),
        ("simpleshot", "SimpleShot", "The nearest mean of centred, normalised features"),
        ("tim", "Tim", "Transductive: information maximisation"),
        default="prototype",
    )
