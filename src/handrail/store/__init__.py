"""The store. Rows are appended and never changed, and only pruning removes any."""

from handrail.store.approvals import Approvals
from handrail.store.receipts import Receipts
from handrail.store.runs import Store

__all__ = ["Approvals", "Receipts", "Store"]
