"""Finds what makes models choose or call tools badly."""
