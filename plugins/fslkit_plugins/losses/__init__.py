"""The built-in losses."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_loss() -> list[Entry]:
    return create_entries(
        __name__,
        ("all_classes", "AllClasses", "Cross-entropy among all the classes or clusters, as in DeepCluster"),
        ("bigan", "BiGan", "The backbone as the encoder of a bidirectional GAN"),
        ("distillation", "Distillation", "Match the similarities between images that an earlier run gives"),
        ("hard_triplet", "HardTriplet", "Each image's hardest positive and negative in the episode"),
        ("infogan", "InfoGan", "The backbone as the discriminator of an InfoGAN"),
        ("l2_sp", "L2Sp", "The distance of the backbone's weights from their initial values"),
        ("momentum_teacher", "MomentumTeacher", "Consistency with a moving average of the model"),
        ("nca", "Nca", "Every image against all the others in the episode"),
        ("reconstruction", "Reconstruction", "The backbone as the encoder of an autoencoder"),
        ("s3", "S3", "CDFS's structured support set loss, with an AMI margin"),
        ("soft_triplet", "SoftTriplet", "Triplets with a soft margin"),
        ("softmax", "Softmax", "Cross-entropy of the queries' logits: the prototype loss"),
        ("triplet", "Triplet", "Triplets with a hinge"),
    )
