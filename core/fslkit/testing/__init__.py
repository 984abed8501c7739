"""Contract checks for components, as scikit-learn's `check_estimator` is for estimators.

    @pytest.mark.parametrize("check", checks_for(MyLoss()), ids=str)
    def test_contract(check):
        check()

The names in `__init__.pyi` are imported on first use, so that `scaffolding` does not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
