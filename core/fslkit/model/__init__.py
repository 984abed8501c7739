"""The network, the cached feature extractor, and an episode's forward pass."""
