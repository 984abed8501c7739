"""The built-in samplers."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_sampler() -> list[Entry]:
    return create_entries(
        __name__,
        ("clusters", "ClusterSampler", "Training episodes from clusters of uneven size"),
        ("dirichlet", "DirichletSampler", "Test episodes whose classes have uneven numbers of queries"),
        ("episodes", "EpisodeSampler", "Random classes, with the same number of images each"),
        ("minibatch", "MinibatchSampler", "Shuffled batches of images, for a loss over all the classes"),
        ("semi_supervised", "SemiSupervised", "Episodes with unlabelled images of their classes too"),
        ("whole_split", "WholeSplit", "Every image of the classes, as zero-shot papers score"),
        default="episodes",
    )
