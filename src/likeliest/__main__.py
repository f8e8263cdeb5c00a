"""``python -m likeliest``."""

import sys

from likeliest._cli.main import main

sys.exit(main())
