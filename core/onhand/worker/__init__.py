"""Runs queue consumers and the standing duties of services, such as the scheduler."""

from onhand.worker._consumer import Consumer, consumer
from onhand.worker._worker import run_worker

__all__ = ["Consumer", "consumer", "run_worker"]
