import os

from rank_helpers import OFFLINE

os.environ.update(OFFLINE)  # The libraries read these when they are imported.
