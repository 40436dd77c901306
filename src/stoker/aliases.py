"""The modules that pickles of earlier releases name, and where their classes are now."""

import sys

from stoker.storage import store

sys.modules["stoker.datasets.store"] = store
