from anftrace.cli import _program

raise SystemExit(_program())
