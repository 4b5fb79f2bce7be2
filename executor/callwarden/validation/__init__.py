"""Arguments and outputs against JSON Schema, with faults written for a model."""
