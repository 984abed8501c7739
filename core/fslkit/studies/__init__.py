"""Ablation studies: several arms of one recipe, each run with several seeds, and compared by paired tests."""
