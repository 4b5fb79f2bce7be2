"""The demo: a real service on the example workspace, and real gRPC calls to it."""

from callwarden.demo.tour import run_demo

__all__ = ["run_demo"]
