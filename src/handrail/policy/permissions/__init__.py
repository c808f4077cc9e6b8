"""What an agent's tools may touch: the policy's `permissions` section, and the decision on each call.

Paths are text here, handled with `os.path`: `pathlib` tidies away differences that matter, and is several times slower.
"""

from handrail.policy.permissions.boundary import Boundary
from handrail.policy.permissions.ruling import Access, Ruling
from handrail.policy.permissions.settings import Permissions, Rule
from handrail.policy.permissions.tables import Table

__all__ = ["Access", "Boundary", "Permissions", "Rule", "Ruling", "Table"]
