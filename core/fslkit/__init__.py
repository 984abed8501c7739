"""Learn image classes from few examples, from attributes alone, or from no labels.

The public API is the list in `__init__.pyi`. Each name is imported on first use, so that importing
fslkit does not import torch.
"""

import lazy_loader

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        return _import_name(name)
    from fslkit.base.distributions import translate_metadata_errors

    with translate_metadata_errors():
        return _import_name(name)
