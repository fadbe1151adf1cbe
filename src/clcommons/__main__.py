"""`python -m clcommons`."""

from clcommons.cli import main

raise SystemExit(main())
