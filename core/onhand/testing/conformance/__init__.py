"""Test suites that a backend subclasses, one for each capability."""

from onhand.testing.conformance.kv import *
