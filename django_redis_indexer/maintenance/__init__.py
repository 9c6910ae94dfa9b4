"""What the management command does: verify, report, drop and prune."""
