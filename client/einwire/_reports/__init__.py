"""What prints: plans, capabilities and progress."""
