"""What API processes do by themselves, again and again."""
