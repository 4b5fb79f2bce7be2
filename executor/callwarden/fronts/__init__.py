"""The ways in. A front only translates."""
