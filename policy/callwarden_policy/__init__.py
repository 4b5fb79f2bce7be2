"""What may happen: OPA decisions, the SQL guard, and the errors that every layer speaks."""
