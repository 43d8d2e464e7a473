"""For `torchrun -m kgtrain run ...`."""

from kgtrain.cli import main

raise SystemExit(main())
