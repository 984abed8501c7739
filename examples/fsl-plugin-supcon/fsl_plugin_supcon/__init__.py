from pathlib import Path

import fslkit

FSL_API = 1


@fslkit.hookimpl
def fsl_loss() -> list[fslkit.Entry]:
    return [fslkit.Entry("supcon", "The supervised contrastive loss", "fsl_plugin_supcon.supcon:SupCon")]


@fslkit.hookimpl
def fsl_recipes() -> Path:
    return Path(__file__).parent / "recipes"
