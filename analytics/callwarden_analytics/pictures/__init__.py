"""Charts and dashboards, made from earlier results."""
