"""What stands between a door and the operations: access, admission, logs and metrics."""

from lossd_service.gate.visit import Gate, Visit

__all__ = ["Gate", "Visit"]
