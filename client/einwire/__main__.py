"""`python -m einwire`, the same as the `einwire` command."""

import sys

from ._cli.main import main

sys.exit(main())
