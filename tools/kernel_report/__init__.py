"""What `tools/kernel-report` runs."""
