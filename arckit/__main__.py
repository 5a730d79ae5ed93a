from arckit.cli import main

raise SystemExit(main())
