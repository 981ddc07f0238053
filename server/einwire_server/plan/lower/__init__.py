"""From one operation to tiles of steps, chosen by cost."""
