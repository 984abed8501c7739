from .runner import Check as Check
from .runner import check_component as check_component
from .runner import checks_for as checks_for
