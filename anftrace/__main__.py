from anftrace.cli import program

raise SystemExit(program())
