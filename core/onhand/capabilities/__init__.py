"""The interfaces of onhand's services, and their value types."""

from onhand import Capability as Capability
from onhand import LockLost as LockLost
from onhand.capabilities.database import *
from onhand.capabilities.kv import *
from onhand.toolkit import Page as Page
