"""What an engine must offer, and all that anftrace does with one."""

from anftrace.checking.discovery import find_engine, find_models
from anftrace.checking.driver import check, snapshot
from anftrace.checking.protocol import Engine, Job, Run
from anftrace.checking.specs import Inputs

__all__ = ["Engine", "Inputs", "Job", "Run", "check", "find_engine", "find_models", "snapshot"]
