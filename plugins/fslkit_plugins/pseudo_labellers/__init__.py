"""The built-in pseudo-labellers."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_pseudo_labeller() -> list[Entry]:
    return create_entries(
        __name__,
        ("adaptive", "Adaptive", "HDBSCAN that selects its neighbourhood size automatically"),
        ("dbscan", "Dbscan", "DBSCAN on k-reciprocal Jaccard, Euclidean or cosine distance"),
        ("hdbscan", "Hdbscan", "HDBSCAN on k-reciprocal Jaccard, Euclidean or cosine distance"),
        ("instance", "Instance", "Each image as its own class"),
        ("kmeans", "KMeans", "k-means on Euclidean or cosine distance"),
    )
