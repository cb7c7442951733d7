"""`python -m hab_trainer` is `hab`, for launchers that take a module."""

import sys

from hab_trainer.cli.main import main

sys.exit(main())
