from anftrace.cli import main

raise SystemExit(main())
