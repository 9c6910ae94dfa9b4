"""What the management command does: verify, status, advise, drop and prune."""
